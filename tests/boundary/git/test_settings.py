"""The user's global git settings inside, compared with git outside."""

import json

import pytest

from support.box import CANARY, ok

IDENTITY = "[user]\nname = Agent\nemail = agent@example.test\n"
WORK = """
    set -e; exec 2>&1; git init -q -b main "$1"; cd "$1"
    git lfs track '*.bin' >/dev/null; head -c 100000 /dev/zero > big.bin
    printf 'a\\r\\n' > crlf.txt; echo '$Id$' > x.id; touch x.swp; git add -A
    GIT_EDITOR='sed -i 1s/$/!/' git commit -q; git who; git cat-file -s :big.bin
    git ls-files --eol crlf.txt '*.swp'; git check-attr ident x.id; git config pull.rebase
    git switch -qc topic; git config a.branch; git remote add origin short:app
    git config a.remote; git ls-remote --get-url; git config a.last
"""


def test_settings_behave_as_outside(user_box):
    box = user_box
    settings = """
        [filter "lfs"]
            process = git-lfs filter-process
            required
        [core]
            autocrlf = input
            hooksPath = ~/hooks
            excludesFile = ~/ignore
        [commit]
            template = ~/template
        [pull]
            rebase = true
        [alias]
            who = !git log -1 --format='%ae %s'
        [url "https://git.test/"]
            insteadOf = short:
        [includeIf "gitdir:**/work/"]
            path = more/work
        [includeIf "onbranch:topic"]
            path = more/branch
        [includeIf "hasconfig:remote.*.url:short:*"]
            path = ~/more/remote
        [a]
            last = global
    """
    files = {
        ".gitconfig": IDENTITY + settings,
        ".config/git/config": "[a]\nlast = xdg\n",
        ".config/git/attributes": "*.id ident\n",
        "more/work": f"[include]\npath = nested\n[github]\ntoken = {CANARY}\n",
        "more/nested": "[user]\nemail = work@example.test\n",
        "more/branch": "[a]\nbranch = yes\nlast = branch\n",
        "more/remote": "[a]\nremote = yes\n",
        "ignore": "*.swp",
        "template": "subject\n",
    }
    for name, text in files.items():
        box.write(box.home / name, text)
    box.link(box.home / "hooks/pre-commit", box.script(box.home / "scripts/hook", "echo hook ran"))
    script = f"for r in work play; do (set -- $r; {WORK}) || exit; done"
    outside = ok(box.host("sh", "-c", script, cwd=box.outside))
    assert "hook ran\nwork@example.test subject!\n131\n" in outside and "agent@" in outside
    assert ok(box.sh(script)) == outside
    assert CANARY not in box.sh("cat /run/stockade/git*.* /run/stockade/gitconfig").stdout


def test_what_is_left_out_is_listed_and_a_lost_filter_commits_nothing(user_box):
    box = user_box
    box.repository({".gitattributes": "*.key filter=crypt\n"})
    program = box.script(box.outside / "crypt", "tr a-z n-za-m")
    settings = f"""
        [filter "crypt"]
            clean = {program} --now
            required = true
        [core]
            pager = {program}
        [http]
            proxy = me:{CANARY}@proxy.test
        [credential]
            helper = !echo {CANARY}
        [alias]
            api = !curl -H 'Authorization: Bearer {CANARY}'
    """
    box.write(box.home / ".gitconfig", IDENTITY + settings)
    box.write("a.key", "plain")
    done = box.sh("git config -l; git add a.key")
    assert done.returncode == 128 and done.stderr.count("filter.crypt does not apply") == 1
    assert "user.name" in done.stdout and CANARY not in done.stdout
    listed = ok(box.stockade("explain", "--json"))
    keys = {row["value"] for row in json.loads(listed)["git_left_out"]}
    assert {"filter.crypt.clean", "core.pager", "http.proxy", "credential.helper"} <= keys
    assert "alias.api" in keys and CANARY not in listed
    done = box.sh("git add a.key; git show :a.key", "--read", program)
    assert (ok(done), done.stderr) == ("cynva", "")


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_signing_is_off_with_one_warning(user_box, scope):
    box = user_box
    box.repository()
    for key in ("commit.gpgsign", "tag.gpgsign"):
        box.git("config", scope, key, "true")
    done = box.sh("git commit -q --allow-empty -m x && git tag -m x v1")
    assert (ok(done), done.stderr.count("\n"), "unsigned" in done.stderr) == ("", 1, True)
    assert box.git("config", "commit.gpgsign") == "true\n"


def test_signing_for_other_projects_brings_no_warning(user_box):
    box = user_box
    box.repository()
    box.write(box.home / "work", "[commit]\ngpgsign = true\n")
    box.git("config", "--global", "includeIf.gitdir:~/job/.path", "work")
    assert box.sh("git commit -q --allow-empty -m x").stderr == ""


def test_a_config_that_a_sandbox_could_write_brings_nothing_in(user_box):
    box = user_box
    secret = box.write(box.home / "private/file", f"[a]\nb = {CANARY}\n")
    named = f"[core]\nexcludesFile={secret}\nattributesFile={secret}\nhooksPath={secret.parent}\n"
    named += f"[include]\npath = {secret}\n[a]\nown = seen\n"
    box.write("team", named)
    box.link("link", secret)
    includes = f"[include]\npath = {box.project}/team\npath = {box.project}/link\n"
    box.write(box.home / ".gitconfig", includes)
    script = f"git config a.own; cat {secret} /run/stockade/git*"
    done = box.sh(script)
    assert done.stdout.startswith("seen\n") and CANARY not in done.stdout
    assert "core.attributesfile does not apply" in done.stderr
    box.write(box.home / ".gitconfig", named)
    assert CANARY in box.sh(script).stdout, "the user's own file may name it"
