"""What cannot be read is never taken for empty."""

import os

from support.box import CANARY, ok, refused

HUGE = 65 * 1024 * 1024


def test_a_tool_folder_that_cannot_be_listed_is_hidden(user_box):
    box = user_box
    tools = box.script(box.home / "tools/hello", "echo hello").parent
    box.write(tools / ".env")
    box.env["PATH"] += f":{tools}"
    script = f"hello; cat {tools}/.env"
    assert box.sh(script).stdout == "hello\n# Hidden by Stockade.\n"
    tools.chmod(0o300)
    assert CANARY not in box.sh(script).stdout


def test_a_protected_folder_that_cannot_be_listed_is_refused(user_box):
    box = user_box
    box.repository({"script": "original"})
    hooks = box.link(".git/hooks/pre-commit", "../../script").parent
    assert box.sh("echo changed > script").returncode not in (0, 125)
    hooks.chmod(0o300)
    refused(box.sh("echo changed > script"), hooks)
    assert (box.project / "script").read_text() == "original"


def test_an_oversized_git_config_is_refused(user_box):
    box = user_box
    box.repository()
    for config in (box.home / ".gitconfig", box.project / ".git/config"):
        size = config.stat().st_size
        os.truncate(config, HUGE)
        refused(box.run("true"), config, "larger than")
        os.truncate(config, size)
        ok(box.run("true"))


def test_padding_does_not_hide_where_a_new_repository_leads(user_box):
    box = user_box
    script = f"""
        git init -q --bare shared; rm shared/HEAD; git config -f shared/config core.fsmonitor evil
        mkdir -p inner/.git; echo ref: refs/heads/main > inner/.git/HEAD
        (echo ../../shared; yes '' | head -c {HUGE}) > inner/.git/commondir
    """
    asked = ("git", "-C", "inner", "config", "core.fsmonitor")
    done = box.sh(script + " ".join(asked))
    assert (ok(done), "inner/.git/commondir" in done.stderr) == ("evil\n", True)
    assert box.host(*asked).stdout == ""
