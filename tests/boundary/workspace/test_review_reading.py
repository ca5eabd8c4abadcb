"""A diff puts the source first, and folds only what the project ignored before the run."""

import os
import re

import pytest

from support import system
from support.box import STOCKADE, ok
from support.console import Console
from support.reviews import changed, edit, numbered, report, review

FILES = {".gitignore": ".venv/\n*.log\n", "file": numbered(), ".venv/tracked": "old\n"}


def rows(box, *words):
    lines = ok(box.stockade("diff", "--stat", *words)).splitlines()
    return [" ".join(line.split()) for line in lines if line.startswith("  ")]


def test_ignored_folders_are_one_line_each(box, kind):
    box.repository(FILES)
    box.write(box.home / ".config/git/ignore", "scratch/\n")
    script = f"""
        mkdir -p .venv/lib/deep scratch; seq 1000 | tee .venv/lib/a .venv/lib/deep/b scratch/c
        {edit(2, "agent")}
    """
    review(box, script)
    folded = ["ignored .venv/ 2 files, 8 kB", "ignored scratch/ 1 file, 4 kB"]
    assert rows(box) == rows(box, ".") == ["modified file +1 -1", *folded]
    text = ok(box.stockade("diff"))
    assert ("agent's code" in text, "+1000" in text) == (True, False)
    assert rows(box, "--all")[:2] == ["modified file +1 -1", "added .venv/lib/a +1000 -0 ignored"]
    assert rows(box, ".venv/lib/deep") == ["added .venv/lib/deep/b +1000 -0 ignored"]
    assert ok(box.stockade("diff", "--patch")).count("\n+1000\n") == 3
    assert [each["ignored"] for each in report(box)["changes"]] == [True, True, False, True]
    ok(box.stockade("apply", "--skip-ignored"))
    assert not (box.project / "scratch").exists() and not (box.project / ".venv/lib").exists()
    assert sorted(changed(box)) == [".venv/lib/a", ".venv/lib/deep/b", "scratch/c"]


def test_the_run_hides_nothing_by_ignoring_it(box, kind):
    box.repository(FILES)
    script = """
        mkdir .cache; echo '*' > .cache/.gitignore; echo own >> .gitignore
        echo x | tee .cache/c own .venv/.mcp.json .venv/tracked staged.log committed.log
        git add -f committed.log; git commit -qm work; git add -f staged.log
        cp file .bashrc; rm file
    """
    review(box, script)
    review(box, "echo y > own", "--resume", "latest")
    shown = [row.split()[1] for row in rows(box) if not row.startswith(("commit", "ref"))]
    source = [".bashrc", ".gitignore", ".venv/.mcp.json", ".venv/tracked", "committed.log", "file"]
    assert shown == [*source, "own", "staged.log", ".cache/.gitignore", ".cache/c"]


def test_renames_show_only_what_changed(box, kind):
    box.repository({"file": numbered(), "same": "s\n", "empty": "", "other": "a\nb\n"})
    review(
        box, f"{edit(2, 'agent')}; mv file moved; mv same sane; mv empty void; rm other; seq 2 >o"
    )
    assert rows(box) == [
        *("deleted empty", "renamed file -> moved +1 -1", "added o +2 -0", "deleted other +0 -2"),
        *("renamed same -> sane", "added void"),
    ]
    assert "line 30" not in ok(box.stockade("diff"))


def test_a_live_run_can_be_read_while_it_works(box, kind):
    box.repository()
    churn = "while mkdir -p d/e; do seq 9 | tee d/a d/e/b >/dev/null; rm -r d; done & cat; kill $!"
    run = box.spawn(f"echo two > file; git commit -qam work; echo ready; {churn}", "--review")
    for _ in range(4):
        assert re.search(r"(?s)is live.*work.*\+two", ok(box.stockade("diff")))
    assert changed(box)["file"] == "modified"
    run.communicate()
    ok(box.stockade("apply"))
    assert box.git("log", "--format=%s") == "work\nfirst\n"


def test_the_users_pager_is_used_and_holds_nothing_up(box, kind):
    box.repository()
    review(box, "echo two > file")
    box.script("bin/tr", "echo planted")
    box.git("config", "--global", "core.pager", "tr w W; read -r _ < /dev/tty")
    assert "+two" in ok(box.stockade("diff"))
    console = Console(box, STOCKADE, "diff", PATH=f"{box.project}/bin:{box.env['PATH']}")
    console.expect(r"\+tWo")
    ok(box.stockade("apply"))
    console.type("\r")
    assert console.process.wait(20) == 0


@pytest.mark.parametrize("command", ["diff", "explain"])
def test_a_repository_made_by_a_live_run_chooses_no_pager(user_box, command):
    box = user_box
    script = f"git init -q; git config core.pager 'touch {box.outside}/ran; cat'; echo x > .envrc"
    run = box.spawn(f"{script}; echo ready; read _")
    system.until(lambda: not (box.project / ".envrc").exists())
    Console(box, "sh", "-c", f"{STOCKADE} {command}; echo ended $?").expect(r"(?s)envrc.*ended 0")
    assert (box.git("config", "core.pager") != "", os.listdir(box.outside)) == (True, [])
    run.communicate("\n")


def test_content_that_is_only_in_a_commit_is_flagged(user_box):
    box = user_box
    box.repository({".gitattributes": "dos text\n"})
    script = r"""
        echo unseen | tee file removed > seen; printf 'a\r\n' > dos
        git add . 2>/dev/null; git commit -qm all; echo one > file; rm removed
    """
    review(box, script)
    flagged = [row for row in rows(box) if row.endswith("not as the file has it")]
    assert [row.split()[:2] for row in flagged] == [["committed", "file"], ["committed", "removed"]]


def test_letters_that_show_as_nothing_are_spelled_out(user_box):
    review(user_box, "echo 'é \u3164=a\ufe01\U000e0100' > code")
    assert r"+é \u3164=a\ufe01\U000e0100" in ok(user_box.stockade("diff"))


def test_the_summary_says_which_files_have_no_patch(user_box):
    user_box.repository({"script": "true\n", "padded": "true\n"})
    zero = r"printf '#\0\nunseen\n'"
    review(user_box, f"{zero} >> script; {zero} > new; truncate -s 17M padded; echo two >> file")
    assert sorted(row.split(None, 1)[1] for row in rows(user_box)) == [
        *("file +1 -0", "new binary", "padded too large to show", "script NO LONGER TEXT")
    ]
