"""`learn` reads its trace outside the sandbox, and beyond its limits."""

import pytest

from stockade.diagnose.learn import trace

REFUSED = r'1 access("\x61", R_OK) = -1 ENOENT (No such file or directory)'


def test_changes_of_folder_do_not_make_paths_grow_without_end():
    stay = '1 chdir("' + r"\x2e\x2f" * 1000 + '") = 0'
    assert trace.attempts([REFUSED], "/work", ()) == [trace.Attempt("read", "/work/a")]
    [found] = trace.attempts([stay] * 100 + [REFUSED], "/work", ())
    assert found.target.replace("./", "") == "/work/a" and len(found.target) <= 4096


@pytest.mark.parametrize(
    "line",
    [
        "1 connect(3" + "<TCP" * 20_000 + "port=htons(1)" * 20_000 + ") = 0",
        "1 socket(AF_INET, SOCK_STREAM) = 0" + " = 1<" * 200_000,
        "1 open(" + "1" * 500_000 + ") = 0",
    ],
    ids=["connect", "socket", "open"],
)
def test_a_forged_line_is_read_without_backtracking(line):
    """With it, each of these takes a quarter of an hour or more."""
    assert len(trace.attempts([line, REFUSED], "/", ())) == 1
