"""Has git say which names a set of ignore files matches, whatever is in the working tree now."""

import os
import tempfile
from collections.abc import Collection, Mapping

from stockade.fs.files import write_atomically
from stockade.git.command import Git
from stockade.git.store import empty_repository


def matched(
    git: Git, files: Mapping[str, bytes], excludes: bytes, names: Collection[str], scratch: str
) -> set[str]:
    """`files` has each .gitignore by its name below the top. A name is taken for a file's."""
    if not names or not (files or excludes.strip()):
        return set()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        env = {"GIT_DIR": f"{folder}/git", "GIT_WORK_TREE": f"{folder}/top"}
        empty_repository(env["GIT_DIR"], "sha1")
        os.mkdir(top := env["GIT_WORK_TREE"])
        write_atomically(f"{folder}/git/info/exclude", excludes)
        for name, content in files.items():
            write_atomically(f"{top}/{name}", content)
        # A name that starts with a colon would be read as a pathspec's magic.
        asked = os.fsencode("".join(f"./{name}\0" for name in names))
        options = ("--no-index", "-z", "--stdin")
        said = git.run(
            "check-ignore", *options, data=asked, folder=top, env=env, seconds=120, ok=(0, 1)
        )
    return {name.removeprefix("./") for name in os.fsdecode(said).split("\0")[:-1]}
