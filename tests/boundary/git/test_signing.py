"""`signing: true`, with real git, ssh-keygen and gpg."""

import json
from contextlib import ExitStack

import pytest

from support import forges
from support.box import ok, refused
from support.forges import SEARCH

WORK = """
    echo two > file; git commit -qam two; git tag -m release v1; git tag plain
    git switch -qc side HEAD~; git commit -qm side --allow-empty; git rebase -q main
    git log -1 --format=%G?; git verify-tag v1 2> /dev/null && echo verified
"""


def configure(box, **settings):
    for key, value in settings.items():
        box.git("config", "--global", key.replace("_", "."), value)


def ssh_signer(box, passphrase=""):
    key, secret = forges.make_key(box, "signing", passphrase)
    public = key.with_suffix(".pub")
    allowed = box.write(box.home / ".ssh/allowed", f"agent@example.test {public.read_text()}")
    configure(box, gpg_format="ssh", user_signingkey="~/.ssh/signing.pub")
    configure(box, gpg_ssh_allowedSignersFile=allowed)
    return key, secret


def gpg_signer(box, stack, passphrase=""):
    stack.callback(box.host, "gpgconf", "--kill", "all")
    options = ("--batch", "--pinentry-mode", "loopback", "--passphrase", passphrase)
    ok(box.host("gpg", *options, "--quick-gen-key", "Agent <agent@example.test>", "ed25519"))
    ok(box.host("gpgconf", "--kill", "all"))  # so the gateway has to start the agent
    [key] = (box.home / ".gnupg/private-keys-v1.d").iterdir()
    return [key.read_text().rpartition("#")[0][-40:]]


@pytest.fixture(autouse=True)
def stack(request):
    if "manage" in request.fixturenames:
        request.getfixturevalue("manage")  # its mount would cover the account's
    box = request.getfixturevalue("box" if "box" in request.fixturenames else "user_box")
    with ExitStack() as stack:
        stack.enter_context(forges.account(box))
        yield stack


def signing(box):
    return box.profile("signing: true")


@pytest.mark.parametrize(
    "kind",
    [
        "ssh agent",
        "gpg",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("ssh", "a spelled key", "a command")
        ),
    ],
)
def test_work_is_signed_outside_and_verifies_on_the_host(box, stack, kind):
    box.repository()
    if kind == "gpg":
        secret = gpg_signer(box, stack)
        configure(box, commit_gpgsign="true")
    else:
        key, secret = ssh_signer(box)
        if kind == "ssh agent":
            box.git("config", "commit.gpgsign", "true")
        if kind != "ssh":
            stack.enter_context(forges.ssh_agent(box, key))
        if kind == "a spelled key":
            configure(box, user_signingkey=f"key::{key.with_suffix('.pub').read_text().strip()}")
        elif kind == "a command":
            box.git("config", "--global", "--unset", "user.signingkey")
            configure(box, gpg_ssh_defaultKeyCommand="ssh-add -L")
    done = box.sh(WORK + SEARCH, *signing(box), errors="replace")
    assert done.stdout.split()[:2] == ["U" if kind == "gpg" else "G", "verified"], done.stderr
    assert "stockade:" not in done.stderr
    assert not [each for each in (*secret, "SSH_AUTH_SOCK", "sec ") if each in done.stdout]
    assert box.git("log", "--format=%G?").split() == ["G", "G", "N"]
    box.git("verify-tag", "v1")
    logged = [(event["kind"], event["value"]) for event in box.events("signature")]
    names = box.git("rev-parse", "main", "v1", "side@{1}", "side").split()
    assert logged == list(zip(("commit", "tag", "commit", "commit"), names, strict=True))


def test_without_the_key_of_a_profile_work_is_unsigned_with_one_warning(user_box):
    box = user_box
    box.repository()
    ssh_signer(box)
    box.git("config", "commit.gpgsign", "true")
    done = box.sh("git commit -qm two --allow-empty; git log -1 --format=%G?")
    assert (ok(done), done.stderr.count("signing: true")) == ("N\n", 1)
    script = "curl -s --noproxy '*' -d 'x' http://127.0.0.1:61080/.stockade/sign; ls /run/stockade"
    assert "SIGNATURE" not in (listed := box.sh(script).stdout) and "git-outside" not in listed


@pytest.mark.slow
def test_the_repositorys_own_key_and_settings_count(user_box):
    box = user_box
    box.git("init", "-q", "--object-format=sha256")
    box.repository()
    ssh_signer(box)
    other, _ = forges.make_key(box, "work")
    box.write(
        box.home / ".ssh/allowed", f"work@example.test {other.with_suffix('.pub').read_text()}"
    )
    box.git("config", "user.signingkey", other)
    box.git("config", "gpg.ssh.program", "ssh-keygen")
    configure(box, commit_gpgsign="false", push_gpgsign="true")
    script = """
        git commit -qm two --allow-empty; git commit -S -qm three --allow-empty
        git init -q --bare --object-format=sha256 /tmp/bare; git push -q /tmp/bare main
    """
    ok(box.sh(script, *signing(box)))
    assert box.git("log", "-2", "--format=%G?%GS").split() == ["Gwork@example.test", "N"]
    assert [e["value"] for e in box.events("signature")] == box.git("rev-parse", "HEAD").split()


@pytest.mark.slow
def test_a_key_for_the_agent_alone_serves_in_any_clone(user_box):
    box = user_box
    box.repository()
    ssh_signer(box)
    other, _ = forges.make_key(box, "agent")
    box.write(
        box.home / ".ssh/allowed", f"bot@example.test {other.with_suffix('.pub').read_text()}"
    )
    env = {
        "GIT_CONFIG_COUNT": 1,
        "GIT_CONFIG_KEY_0": "user.signingkey",
        "GIT_CONFIG_VALUE_0": other,
    }
    script = (
        "git clone -q . /tmp/a; cd /tmp/a; git commit -qm x --allow-empty; git log --format=%GS"
    )
    assert ok(box.sh(script, *signing(box), env=env)).split() == ["bot@example.test"]


def test_a_key_that_the_sandbox_made_is_used_inside(user_box):
    box = user_box
    box.repository()
    ssh_signer(box)
    script = """
        ssh-keygen -qN '' -t ed25519 -f /tmp/own
        git -c user.signingkey=/tmp/own commit -qm two --allow-empty; git log -1 --format=%G?
    """
    assert (ok(box.sh(script, *signing(box))), box.events("signature")) == ("U\n", [])


COMMIT = f"tree {'1' * 40}\nauthor A <a> 1 +0000\ncommitter A <a> 1 +0000\n\nwords\n"
OTHERS = {
    "text": "I owe you a million.\n",
    "log-in": "\0\0\0 " + "s" * 32 + "2\0\0\0\3git\0\0\0\16ssh-connection\0\0\0\tpublickey",
    "push": f"certificate version 0.1\npusher A <a> 1 +0\n\n{'0' * 40} {'1' * 40} refs/heads/a\n",
    "before": f"Origin: Debian\n{COMMIT}",
    "signed": COMMIT.replace("\n\n", "\ngpgsig a\n\n"),
    "binary": f"{COMMIT}\0\1",
    "huge": COMMIT + "a" * 5_000_000,
}


@pytest.mark.parametrize("kind", ["ssh", "gpg"])
def test_nothing_but_a_commit_or_a_tag_is_signed(user_box, stack, kind):
    box = user_box
    box.repository()
    _ = ssh_signer(box) if kind == "ssh" else gpg_signer(box, stack)
    for name, text in (OTHERS | {"commit": COMMIT}).items():
        box.write(f"asked/{name}", text.encode())
    script = """
        for name in asked/*; do
          curl -s --noproxy '*' --data-binary @$name http://127.0.0.1:61080/.stockade/sign |
            grep -qa 'BEGIN.*SIGNATURE' && echo $name
        done
        $(git config gpg.ssh.program) -Y sign -n file -f ~/.ssh/signing.pub asked/commit
        ls asked/*.sig
    """
    done = box.sh(script, *signing(box))
    assert (done.stdout, len(box.events("signature"))) == ("asked/commit\n", 1)
    assert sum(e["decision"] == "deny" for e in box.events()) == len(OTHERS)


@pytest.mark.parametrize("kind", ["ssh", "gpg"])
@pytest.mark.slow
def test_a_locked_key_fails_the_commit_and_says_why(user_box, stack, kind):
    box = user_box
    box.repository()
    _ = ssh_signer(box, "sesame") if kind == "ssh" else gpg_signer(box, stack, "sesame")
    done = box.sh("git commit -qm two --allow-empty", *signing(box))
    assert done.returncode and "unlock it outside" in done.stderr
    assert (box.git("rev-list", "--count", "HEAD"), box.events("signature")) == ("1\n", [])


def test_nothing_that_a_sandbox_could_write_chooses_the_program_or_the_key(user_box):
    box, made = user_box, user_box.outside / "made"
    box.repository()
    flags = signing(box)
    configure(box, gpg_format="ssh")
    refused(box.run(*flags, "true"), "user.signingkey")
    key, _ = ssh_signer(box)
    planted = box.script("ssh-keygen", f"touch {made}")
    for scope, name, value, words in (
        ("--local", "gpg.ssh.program", planted, "a sandbox can write"),
        ("--local", "gpg.ssh.program", "/usr/bin/touch", "global git config"),
        ("--global", "gpg.ssh.program", planted, "a sandbox can write"),
        ("--local", "user.signingkey", box.link("key", key), "a sandbox can write"),
        ("--local", "gpg.format", "x509", "not supported"),
    ):
        box.git("config", scope, name, value)
        refused(box.run(*flags, "true"), words)
        box.git("config", scope, "--unset", name)
    commit = "git commit -qm two --allow-empty"
    ok(box.sh(commit, *flags, env={"PATH": f"/usr/bin:{box.project}"}))
    ok(box.sh(f"git config gpg.ssh.program {planted}; {commit}", *flags))
    ok(box.sh(commit, *flags, env={"PATH": f"{box.project}:/usr/bin"}))
    assert (box.git("log", "--format=%G?").split(), made.exists()) == ([*"GGGN"], False)


@pytest.mark.slow
def test_a_review_keeps_the_signatures(user_box, kind):
    box = user_box
    box.repository()
    ssh_signer(box)
    ok(box.sh("echo two > file; git commit -qam two", "--review", *signing(box)))
    ok(box.stockade("apply"))
    assert box.git("log", "-1", "--format=%s %G?") == "two G\n"


@pytest.mark.parametrize(
    ("managed", "kept"),
    [
        ("locked: [signing]", ["git"]),
        ("{locked: [signing], signing: true}", ["git", "signing"]),
        ("locked: [credentials]", []),
        ("locked: [network.allow]", ["signing"]),
        ("{locked: [network.allow], network: {allow: 'api.test:22'}}", ["git", "signing"]),
        ("{locked: [network.allow], git: 'git@api.test:acme/other'}", ["signing"]),
    ],
)
def test_managed_locks_bind_the_users_keys(user_box, manage, managed, kept):
    box = user_box
    box.repository()
    ssh_signer(box)
    manage.write_text(managed)
    flags = box.profile("{signing: true, git: 'git@api.test:acme/app'}")
    done = box.sh("cat /run/stockade/git-outside/settings.json || echo {}", *flags)
    policy = json.loads(ok(box.stockade("explain", "--json", *flags)))["policy"]
    found = ["git"] * any("acme/app" in each["value"] for each in policy["git"])
    assert found + ["signing"] * bool(policy["signing"] and policy["signing"]["value"]) == kept
    assert bool(json.loads(ok(done)).get("key")) == ("signing" in kept)
    assert done.stderr.count("is dropped") == 2 - len(kept)
