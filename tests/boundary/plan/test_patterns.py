import resource

import pytest

from support import system
from support.box import CANARY, ok, refused


def test_patterns_in_each_list(box):
    for name in ("a.pem", "x/y/b.pem", "node_modules/c.pem", "x/.hidden.pem"):
        box.write(name)
    kept, doc = box.write("x/app.lock", "lock"), box.write(box.outside / "r/README.md", "doc")
    log = box.write(box.outside / "r/out.log", "")
    box.write(box.outside / "r/other")
    flags = box.profile(f"""
        filesystem:
          deny: "**/*.pem"
          protect: "*/*.lock"
          read: "{box.outside}/**/*.md"
          write: "{box.outside}/*/*.log"
    """)
    script = f"grep -rh '' . {box.outside}; for f in {kept} {doc} {log}; do echo w >> $f; done"
    assert box.sh(script, *flags).stdout == "lock\ndoc\n"
    assert [path.read_text() for path in (kept, doc, log)] == ["lock", "doc", "w\n"]


def test_a_pattern_grant_opens_no_secret_and_no_denial(box):
    for name in (".config/gh/hosts.yml", "src/a/r/k.pem", "src/a/.env", "src/a/r/.env"):
        box.write(box.home / name)
    box.write(box.home / ".config/tool/plain.yml", "plain")
    flags = ("--read", "~/.config/**/*.yml", "--read", "~/src/a/*", "--deny", "~/**/*.pem")
    output = box.sh("grep -rh '' ~", *flags).stdout
    assert "plain" in output
    assert CANARY not in output


def test_the_walk_follows_no_link(box):
    cache = box.write(box.outside / "cache/secret.txt").parent
    box.link("out", cache)
    ok(box.run("--deny", "**/secret*", "true"))
    assert [path.name for path in cache.iterdir()] == ["secret.txt"]


def test_a_matched_folder_is_one_mount_and_too_many_matches_are_refused(user_box):
    box = user_box
    folder = box.mkdir("data")
    for number in range(20_000):
        (folder / f"{number}.csv").touch()
    for pattern in ("data/**", "data/*", "**/data"):
        assert ok(box.sh("ls data; grep -c /data /proc/self/mountinfo", "--deny", pattern)) == "1\n"
    box.write("data/README")
    refused(box.run("--read", "data/*.csv", "true"), "20000 paths", "--read", "1500")
    for number in range(20_000, 30_001):
        (folder / f"{number}.csv").touch()
    refused(box.run("--deny", "data/*.csv", "true"), "30001 paths", "--deny", "30000")


def scatter(box, count):
    """Keys, locks and folders of each kind, in a project that lies in the home as most do."""
    box.project = box.mkdir(box.home / "project")
    for number in range(count):
        folder = box.project / f"part{number % 50}/folder{number // 4}"
        path = folder / ("a.pem", "a.lock", "private/a", "frozen/a")[number % 4]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CANARY if number % 2 == 0 else "kept")
    box.write("part0/folder0/free", "free")
    system.run("chown", "-R", f"{box.uid}:{box.uid}", box.project)
    return box.profile("""
        filesystem:
          deny: ["**/*.pem", "**/private"]
          protect: ["**/*.lock", "**/frozen"]
    """)


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))


ATTEMPTS = """
    import errno, glob, os, resource
    from collections import Counter

    def attempt(call, *arguments):
        try:
            call(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]
        return "done"

    def report(pattern, call):
        print(pattern, *Counter(attempt(call, path) for path in glob.glob(pattern)).most_common())

    report("*/*/a.pem", open)
    report("*/*/private", lambda path: open(f"{path}/a"))
    report("*/*/private", lambda path: open(f"{path}/new", "w"))
    report("*/*/a.lock", open)
    report("*/*/a.lock", lambda path: open(path, "a"))
    report("*/*/frozen", lambda path: open(f"{path}/new", "w"))
    print(attempt(os.rename, "part0/folder0/free", "part1/folder0/free"))
    print(*{attempt(os.rename, path, "moved") for path in ("part0", "part1/folder0")})
    print(resource.getrlimit(resource.RLIMIT_NOFILE))
"""


def check_scattered(box, count, mode):
    flags = (*scatter(box, count), *box.profile(f"workspace: {mode}"))
    lines = ok(box.python(ATTEMPTS, *flags, preexec_fn=few_descriptors)).splitlines()
    results = ("EACCES", "ENOENT", "EROFS", "done", "EROFS", "EROFS")
    assert [line.split(" ", 1)[1] for line in lines[:6]] == [
        str((result, count // 4)) for result in results
    ]
    assert lines[6] == "done"
    assert lines[7] in (("EBUSY", "EXDEV") if mode == "review" else ("EBUSY",))
    assert lines[8] == "(1024, 4096)"
    assert (box.project / "part1/folder0/free").exists() == (mode != "review")


@pytest.mark.parametrize("mode", ["direct", "review"])
def test_more_matches_than_bubblewrap_could_mount(box, mode):
    check_scattered(box, 1600, mode)


@pytest.mark.slow
def test_twenty_thousand_scattered_matches(user_box):
    with system.tmpfs(user_box.home, user_box.uid, "500m"):  # on a disk, making them takes longest
        check_scattered(user_box, 20_000, "direct")


def test_rules_inside_rules_hold_in_a_large_plan(box):
    flags = scatter(box, 200)
    box.write("part3/folder0/frozen/b.pem")
    log = box.write("part3/folder0/frozen/logs/log", "")
    box.write("part3/folder0/frozen/logs/deep/c.pem")
    shown = box.write("part2/folder0/private/shown", "shown\n")
    script = f"""
        cat {shown} part2/folder0/private/a part3/folder0/frozen/b.pem {log.parent}/deep/c.pem
        echo logged > {log}; mv {log.parent}/deep {log.parent}/moved; cat part3/folder0/frozen/a
    """
    assert box.sh(script, *flags, "--read", shown, "--write", log.parent).stdout == "shown\nkept"
    assert log.read_text() == "logged\n"
    assert (log.parent / "deep").exists()


def test_a_large_plan_in_a_review_by_copy_and_over_a_mount_of_the_host(box):
    flags = scatter(box, 400)
    disk = box.mkdir(box.project / "part3/folder0/frozen/disk")
    script = f"touch {disk}/new; mv part0 moved; cat part0/folder0/a.pem part1/folder0/a.lock"
    with system.tmpfs(disk, box.uid):
        for mode in ("direct", "review"):
            done = box.sh(script, *flags, *box.profile(f"workspace: {mode}"))
            assert done.stdout == "kept"
            assert "Read-only" in done.stderr
            assert "busy" in done.stderr


def test_more_mounts_than_the_machine_allows_are_refused(user_box):
    flags = scatter(user_box, 400)
    limit = user_box.write(user_box.base / "mount-max", "500\n")
    done = user_box.under_mounts(
        f"mount --bind {limit} /proc/sys/fs/mount-max", "run", *flags, "true"
    )
    refused(done, "allows 500", "fs.mount-max")


@pytest.mark.parametrize("pattern", ["*.{pem,key}", "k?", "k[0-9]"])
def test_wildcards_of_other_tools_are_named(user_box, pattern):
    refused(user_box.run("--deny", pattern, "true"), "no wildcard")
    user_box.write("app/[id]/page")
    assert user_box.sh("cat app/*/page", "--deny", "app/[id]/*").stdout == ""
