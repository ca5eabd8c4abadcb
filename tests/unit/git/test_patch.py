import re

from hypothesis import given
from hypothesis import strategies as st

from stockade.git import patch

TEXTS = st.builds(
    lambda lines, end: b"\n".join(lines) + end,
    st.lists(st.sampled_from([b"a", b"b", b"c", b"", b"-- d", b"e\r"]), max_size=40),
    st.sampled_from([b"", b"\n"]),
)


def applied(old, text):
    """Strictly: each hunk must be at the line that it names, with the lengths that it gives."""
    lines, result, position = re.findall(rb"[^\n]*\n|[^\n]+", old), [], 0
    parts = re.split(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@\n", text)[1:]
    for start, gone, come, body in zip(*[iter(parts)] * 4, strict=True):
        rows = re.findall(rb"(.)([^\n]*\n)(\\ No newline at end of file\n)?", body)
        rows = [(sign, line[:-1] if bare else line) for sign, line, bare in rows]
        before, after = ([line for sign, line in rows if sign != other] for other in (b"+", b"-"))
        first = int(start) - bool(before)
        assert (len(before), len(after)) == (int(gone or 1), int(come or 1))
        assert first >= position and lines[first : first + len(before)] == before
        result += lines[position:first] + after
        position = first + len(before)
    return b"".join(result + lines[position:])


@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_a_patch_turns_the_old_text_into_the_new(head, old, new, tail):
    old, new = head + old + tail, head + new + tail
    found = patch.between(*(patch.Side("f", "100644", each) for each in (old, new)), binary=True)
    assert applied(old, found.text) == new
    assert found.added == len(re.findall(rb"\n\+", found.text.partition(b"@@")[2]))
