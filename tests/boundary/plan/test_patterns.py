import pytest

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
    refused(box.run("--deny", "data/*.csv", "true"), "20000 paths", "--deny")


@pytest.mark.parametrize("pattern", ["*.{pem,key}", "k?", "k[0-9]"])
def test_wildcards_of_other_tools_are_named(user_box, pattern):
    refused(user_box.run("--deny", pattern, "true"), "no wildcard")
    user_box.write("app/[id]/page")
    assert user_box.sh("cat app/*/page", "--deny", "app/[id]/*").stdout == ""
