"""Reading a file whose path a sandbox can change."""

import pytest

from stockade.fs.files import read_in_place


def test_a_resolved_path_that_now_has_a_link_is_not_read(tmp_path):
    top = tmp_path.resolve()
    (top / "folder").mkdir()
    (top / "folder/file").write_text("text")
    (top / "way").symlink_to("folder")
    (top / "name").symlink_to("folder/file")
    assert read_in_place(f"{top}/folder/file", 10) == b"text"
    for path in ("way/file", "name"):
        with pytest.raises(OSError, match="replaced"):
            read_in_place(f"{top}/{path}", 10)
