import pytest

from stockade.git.outside import command_of


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("git pull --rebase", "pull"),
        ("/usr/lib/git-core/git merge FETCH_HEAD", "merge"),
        ("git -C checkout -c a.b=c --no-pager status", "status"),
        ("git --git-dir=x switch main", "switch"),
        ("git --version", ""),
        ("vim checkout", ""),
        ("", ""),
    ],
)
def test_the_subcommand_follows_gits_own_options(line, command):
    assert command_of(line.split()) == command
