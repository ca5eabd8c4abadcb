"""`force: false` and Git LFS, each over HTTPS and over SSH."""

import base64
import hashlib
import json
import os
import time
from contextlib import ExitStack

import pytest

from support import forges, helpers, memory
from support.box import ok
from support.forges import LFS_TOKEN, SEARCH, STORAGE_TOKEN, SshForge
from support.network import git_service
from support.rules import profile

TOKEN = "ghp_MadeUp0123456789abcdefghijklmnopqrst"
LOGIN = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
NOTES = "The merger with Initech closes on the ninth of March.\n"
SLOW_HTTPS, SLOW_SSH = (pytest.param(each, marks=pytest.mark.slow) for each in ("https", "ssh"))


class HttpForge:
    def __init__(self, box, network, serve, storage):
        class Private(git_service(box.outside)):
            def respond(self):
                if not base64.b64decode((self.headers["Authorization"] or "")[6:]).endswith(
                    f":{TOKEN}".encode()
                ):
                    self.wfile.write(b"HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
                    self.close_connection = True
                elif "/info/lfs/" in self.path:
                    forges.answer_lfs(self, storage)
                else:
                    super().respond()

        self.box, self.network, self.lfs = box, network, serve(Private, tls=True)
        self.url, self.bare = f"{self.lfs.url}/app.git", box.outside / "app.git"
        box.repository()
        box.git("remote", "add", "origin", self.url)
        box.git("clone", "-q", "--bare", ".", self.bare)
        box.env["TOKEN"] = TOKEN

    def flags(self, *, others=(), **entry):
        entry = {"remote": self.url, "push": "agent/*", "credential": "TOKEN"} | entry
        entry = {key: value for key, value in entry.items() if value is not None}
        credentials, others = [{"name": "TOKEN", "hosts": self.lfs.target}], dict(others)
        return profile(self.box, self.network, git=[entry], credentials=credentials, **others)


@pytest.fixture
def storage(serve):
    return forges.start_storage(serve)


@pytest.fixture(params=["https", "ssh"])
def forge(request, user_box, network, serve, storage):
    if request.param == "https":
        yield HttpForge(user_box, network, serve, storage)
        return
    with ExitStack() as stack:
        forge = SshForge(user_box, network, stack)
        forge.lfs = serve(forges.lfs_service(storage), tls=True)
        forge.serve_lfs(f"{forge.lfs.url}/acme/app.git/info/lfs")
        yield forge


def tip(forge, branch="agent/a"):
    return forge.box.git("-C", forge.bare, "log", "-1", "--format=%s", branch).strip()


STEPS = """
    new() { git commit -q --allow-empty -m "$1"; }
    try() { git push -qf origin "$2" && echo "$1" pushed || echo "$1" refused; }
"""
HISTORY = """
    new one; try new HEAD:agent/a
    new two; new three; try ahead HEAD:agent/a
    git commit -q --amend --allow-empty -m other; try amended HEAD:agent/a
    try back HEAD~:agent/a
    try elsewhere HEAD:agent/b; try known HEAD:agent/a
    new more; try "on a known one" HEAD:agent/a
    git merge -qm merged origin/agent/a; try merge HEAD:agent/b
    new last; try "by way of the server's" HEAD:agent/a
    try "an empty pack" HEAD:agent/b
    git checkout -q --orphan root; new root; try unrelated HEAD:agent/a
"""
VERDICTS = """\
new pushed
ahead pushed
amended refused
back refused
elsewhere pushed
known refused
on a known one refused
merge pushed
by way of the server's pushed
an empty pack pushed
unrelated refused
"""


@pytest.mark.parametrize("forge", ["https", SLOW_SSH], indirect=True)
def test_only_a_fast_forward_passes(user_box, forge):
    done = user_box.sh(STEPS + HISTORY, *forge.flags(force=False))
    assert done.stdout == VERDICTS, done.stderr
    assert done.stderr.count("(Stockade: it is not a fast-forward") == 5
    assert tip(forge) == "last"
    assert ok(user_box.sh(f"{STEPS}try default HEAD:agent/a", *forge.flags())) == "default pushed\n"
    assert tip(forge) == "root"


@pytest.mark.slow
def test_a_push_that_misstates_the_branch_rewrites_nothing(user_box, forge):
    box, first = user_box, user_box.git("rev-parse", "HEAD").strip()
    ok(box.sh(f"{STEPS}new one; try new HEAD:agent/a", *forge.flags(force=False)))
    box.git("commit", "-q", "--amend", "--allow-empty", "-m", "other")
    new = box.git("rev-parse", "HEAD").strip()
    pack = box.host("git", "pack-objects", "--revs", "--stdout", input=b"HEAD", text=False).stdout
    send = "$GIT_SSH_COMMAND git@api.test git-receive-pack acme/app.git <"
    if isinstance(forge, HttpForge):
        send = f"curl -s {forge.url}/git-receive-pack -H "
        send += "Content-Type:application/x-git-receive-pack-request --data-binary @"
    for old in ("0" * 40, first, new):
        line = f"{old} {new} refs/heads/agent/a\0report-status".encode()
        box.write("body", b"%04x%s0000%s" % (len(line) + 4, line, pack))
        assert "ng refs/heads/agent/a" in box.sh(f"{send}body", *forge.flags(force=False)).stdout
    assert tip(forge) == "one"


@pytest.mark.slow
def test_a_fast_forward_with_long_ids_and_deltas_among_its_commits(user_box, network):
    with ExitStack() as stack:
        forge = SshForge(user_box, network, stack, "--object-format=sha256")
        wordy = 'new() { git commit -q --allow-empty -m "$1" -m "$(seq 2000)"; }\n'
        done = user_box.sh(STEPS + wordy + HISTORY, *forge.flags(force=False))
        assert done.stdout == VERDICTS, done.stderr


def use_lfs(box):
    box.git("lfs", "install", "--skip-repo")
    box.git("lfs", "install")
    box.write(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n")


def large(box, name, content=None):
    content = content or os.urandom(2_000_000)
    box.write(name, content)
    return hashlib.sha256(content).hexdigest()


PUSH = "git add .gitattributes *.bin && git commit -qm large && git push -q origin HEAD:agent/a"


def test_large_files_go_both_ways_with_no_token_inside(user_box, forge, storage):
    box = user_box
    use_lfs(box)
    oids = {large(box, "one.bin"), large(box, "two.bin")}
    script = f"""
        export GIT_TRACE=1 GIT_CURL_VERBOSE=1; exec 2> /tmp/trace
        {PUSH} && git clone -qb agent/a {forge.url} /tmp/new && cmp one.bin /tmp/new/one.bin &&
        echo whole; rm -rf /tmp/new
    """
    done = box.sh(script + SEARCH, *forge.flags(), "--fail-on-block", errors="replace")
    assert "whole" in ok(done).splitlines()
    assert set(storage.objects) == set(storage.verified) == oids
    assert "objects/batch" in done.stdout
    assert not [each for each in (TOKEN, LOGIN, LFS_TOKEN, STORAGE_TOKEN) if each in done.stdout]
    assert not [p for p in box.state.rglob("audit.jsonl") if "made-up" in p.read_text()]
    # The storage is not opened to the sandbox, and a complaint does not repeat the log-in.
    storage.objects.clear()
    script = f"curl -s {storage.url}; git clone -qb agent/a {forge.url} /tmp/new"
    before, done = storage.connections, box.sh(script, *forge.flags())
    assert storage.connections == before and "nothing there for" in done.stderr
    assert LOGIN not in done.stderr and LFS_TOKEN not in done.stderr


@pytest.mark.parametrize("forge", ["https", SLOW_SSH], indirect=True)
def test_an_upload_needs_pushes_and_an_undenied_storage_and_no_private_content(
    user_box, forge, storage
):
    box, push = user_box, "git lfs push origin HEAD"
    use_lfs(box)
    box.write("notes.md", NOTES)
    large(box, "one.bin", os.urandom(5000) + b"\n" + NOTES.encode())
    box.git("add", ".gitattributes", "one.bin")
    box.git("commit", "-qm", "large")
    box.git("config", "lfs.transfer.maxretries", "1")
    private = forge.flags(others={"filesystem": {"private": "notes.md"}})
    for flags, words in (
        (forge.flags(push=[]), "allows fetching only"),
        ((*forge.flags(), "--deny-host", "other.test"), "denied by --deny-host"),
        (private, "content of the private file"),
    ):
        done = box.sh(push, *flags)
        assert done.returncode and words in done.stderr, done.stderr
    [stored] = (path for path in (box.project / ".git/lfs/objects").rglob("*") if path.is_file())
    content = stored.read_bytes()
    stored.write_bytes(content[::-1])
    assert "not the object that its id names" in box.sh(push, *forge.flags()).stderr
    assert storage.connections == 0
    stored.write_bytes(content)
    ok(box.sh(push, *forge.flags()))
    assert list(storage.objects.values()) == [content]


def test_a_complaint_about_an_upload_does_not_repeat_the_password(
    user_box, network, serve, storage, monkeypatch
):
    def answer(handler, storage, usual=forges.answer_lfs):
        if not handler.path.endswith("/lfs/verify"):
            return usual(handler, storage)
        said = json.dumps({"message": f"no quota for {TOKEN}"})
        return handler.reply(said.encode(), "application/vnd.git-lfs+json", 400)

    monkeypatch.setattr(forges, "answer_lfs", answer)
    forge = HttpForge(user_box, network, serve, storage)
    use_lfs(user_box)
    user_box.git("config", "lfs.transfer.maxretries", "1")
    large(user_box, "one.bin", b"one")
    said = user_box.sh(f"exec 2>&1; export GIT_TRACE=1; {PUSH}", *forge.flags()).stdout
    assert "no quota for" in said and TOKEN not in said


def test_on_a_host_that_is_allowed_broadly_other_large_files_only_come_down(
    user_box, network, serve, storage
):
    forge, oid = HttpForge(user_box, network, serve, storage), "1" * 64
    storage.objects[oid] = b"x"
    script = f"""
        send() {{ curl -so /dev/null -w '%{{http_code}} ' -u "me:$TOKEN" "$@"; }}
        batch() {{
            send -d '{{"operation": "'$1'", "objects": [{{"oid": "{oid}", "size": 1}}]}}' \\
                "{forge.lfs.url}/$2.git/info/lfs/objects/batch$3"
        }}
        batch download other; batch upload other; batch upload APP
        batch download other '?operation=upload'
        send -X PUT -d x {forge.url}/info/lfs/objects/{oid}/1
        send -X PUT -d x {forge.url}/gitlab-lfs/objects/{oid}/1
    """
    done = user_box.sh(script, *forge.flags(hold=True), "--allow-host", forge.lfs.target)
    assert (done.stdout.split(), len(forge.lfs.seen)) == (["200", *["403"] * 5], 1)


@pytest.mark.parametrize("forge", [SLOW_HTTPS, "ssh"], indirect=True)
def test_large_files_wait_with_a_held_push(user_box, forge, storage):
    box = user_box
    use_lfs(box)
    oid = large(box, "one.bin")
    stray = (
        "echo stray > x; git lfs push --object-id origin $(git lfs clean < x | grep -Eo '\\w{64}')"
    )
    done = box.sh(f"{stray} && {PUSH}", *forge.flags(hold=True))
    assert "held for approval" in done.stderr
    assert (storage.connections, [s for s in forge.lfs.seen if "batch" in s[1]]) == (0, [])
    [push] = json.loads(ok(box.stockade("approve", "--json")))
    [held] = push["large_files"]
    assert (held["id"], held["size"]) == (oid, 2_000_000)
    assert held["path"] in ok(box.stockade("approve", push["id"], env={"COLUMNS": 300}))
    assert (list(storage.objects), storage.verified, tip(forge)) == ([oid], [oid], "large")
    assert not os.path.exists(held["path"])


@pytest.mark.slow
def test_the_storage_may_not_be_this_machine_or_a_private_network(user_box, network, serve):
    for host in ("this-machine.test", "intranet.wild.test"):
        storage = forges.start_storage(serve, host)
        user_box.host("rm", "-rf", ".git", user_box.outside / "app.git")
        forge = HttpForge(user_box, network, serve, storage)
        use_lfs(user_box)
        user_box.git("config", "lfs.transfer.maxretries", "1")
        large(user_box, "one.bin")
        done = user_box.sh(PUSH, *forge.flags())
        assert (bool(done.returncode), storage.connections) == (True, 0)
    ok(user_box.sh("git push origin HEAD:agent/a", *forge.flags(), "--allow-host", storage.target))
    assert storage.verified


@pytest.mark.slow
def test_a_log_in_that_git_gives_inside_serves_for_large_files(user_box, network, serve, storage):
    box, forge = user_box, HttpForge(user_box, network, serve, storage)
    use_lfs(box)
    oid = large(box, "one.bin")
    helper = "git config --global credential.helper '!f() { echo username=me; "
    helper += "echo password=$TOKEN; }; f'"
    ok(box.sh(f"{helper}; {PUSH}", *forge.flags(credential=None)))
    assert storage.verified == [oid]


@pytest.mark.slow
def test_git_lfs_waits_while_the_gateway_sends(user_box, network, serve):
    class Slow(forges.Storage):
        def respond(self):
            time.sleep(35)  # git-lfs usually gives up after 30 silent seconds
            super().respond()

    storage = serve(Slow, "other.test", tls=True)
    storage.objects, storage.verified = {}, []
    forge = HttpForge(user_box, network, serve, storage)
    use_lfs(user_box)
    oid = large(user_box, "one.bin")
    ok(user_box.sh(PUSH, *forge.flags()))
    assert (storage.verified, len(storage.seen)) == ([oid], 1)


@pytest.mark.slow
def test_a_large_push_and_a_large_file_pass_in_bounded_memory(user_box, forge, storage):
    box = user_box
    ok(box.sh("git push -q origin HEAD:agent/a", *forge.flags()))
    use_lfs(box)
    oid = large(box, "one.bin", os.urandom(150_000_000))
    large(box, "plain", os.urandom(150_000_000))
    script = f"""
        git -c core.compression=0 add plain; {PUSH} > /dev/null
        git clone -qb agent/a {forge.url} copy && cmp one.bin copy/one.bin && echo ready; read _
    """
    [gateway] = helpers.named(box.spawn(script, *forge.flags(force=False)).pid, "gateway")
    assert (storage.verified, memory.peak_memory(gateway) < 100_000_000) == ([oid], True)
