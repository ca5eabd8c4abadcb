"""`explain`, `trust` and `profiles`, as a person reads them."""

import json
import re

import pytest

from support.box import STOCKADE, ok, refused
from support.console import Console


def summary(text):
    """Each row of the first screen, on one line."""
    rows = re.sub(r"\n +", " ", text.partition("\n\n")[0]).splitlines()
    return {label: rest.strip() for label, _, rest in (row.partition(":") for row in rows)}


def test_explain_opens_with_a_summary(user_box):
    box = user_box
    for name in (".env", "Makefile", "values", ".env.local", box.home / "notes/a"):
        box.write(name)
    flags = ("--read", "~/notes", "--write", box.outside, "--protect", "Makefile")
    flags += ("--allow-host", "api.test", "--forward", "5432", "--stand-in", ".env.local=values")
    rows = summary(ok(box.stockade("explain", *flags)))
    assert rows["Writes"].startswith(f"the workspace, {box.outside}, its own /tmp")
    assert rows["Reads"].startswith("~/notes, ") and rows["Hidden"].startswith(".env, all")
    assert (rows["Protected"], rows["Stand-ins"]) == ("Makefile", ".env.local")
    assert rows["Reaches"] == "api.test, this machine's port 5432" and "Risk" in rows
    rows = summary(ok(box.stockade("explain", "--review")))
    assert (rows["Held"], rows["Reaches"]) == ("the workspace (for review)", "no host")
    assert "workspace" not in rows["Writes"] and "Risk" not in rows


@pytest.mark.parametrize("columns", [40, 80])
def test_a_large_policy_fits_the_terminal(user_box, columns):
    box = user_box
    for number in range(200):
        box.write(
            f"a-folder-with-a-long-name-{number}/{'x' * 90 * (number == 0)}/.env".replace("//", "/")
        )
    box.write("\u6f22\u5b57" * 30 + "\x1b[2J/.env")
    hosts = [word for n in range(60) for word in ("--allow-host", f"host{n}.example.test")]
    console = Console(
        box,
        "sh",
        "-c",
        f"stty cols {columns}; {STOCKADE} explain -p claude {' '.join(hosts)}; echo END",
    )
    text = console.expect("(?s)^(.*)END")[1].replace("\r", "")
    widths = [sum(1 + (c > "\u2e80") for c in line) for line in text.splitlines()]
    assert columns - 5 < max(widths) <= columns and "\x1b" not in text
    assert len(text.partition("\n\n")[0].splitlines()) < 24
    assert re.search(r"and \d+ more", summary(text)["Reaches"])
    piped = ok(box.stockade("explain"))
    assert f"{box.project}/a-folder-with-a-long-name-0/{'x' * 90}/.env" in piped


def test_a_built_in_rule_is_cited_by_a_line_that_profiles_prints(user_box):
    box = user_box
    box.write(".env")
    for subject, words in {".env": "**/.env*", "api.anthropic.com": "api.anthropic.com"}.items():
        text = ok(box.stockade("explain", "-p", "claude", subject))
        name, line = re.search(r"(?m)rule: (\w+):(\d+)$", text).groups()
        assert words in ok(box.stockade("profiles", name)).splitlines()[int(line) - 1]
    assert "/profiles/" not in ok(box.stockade("explain", "-p", "claude"))
    assert "--stand-in .env=FILE" in box.explain(".env")["hint"]
    assert "/profiles/base.yaml:" in box.explain(".env")["rule"]


def test_trust_shows_what_has_changed(user_box):
    box = user_box
    box.write("stockade.yaml", "extends: more.yaml\nnetwork: {allow: kept.test}\n")
    more = box.write("more.yaml", "filesystem: {deny: keys}\n\n\n\nenv: {set: {A: one}}\n")
    assert "kept.test" in ok(box.stockade("trust"))
    box.write(more, "network: {allow: new.test}\n\n\n\nenv: {set: {A: two}} # \u202e\n")
    refused(box.run("true"), "has changed", "--show")
    shown = ok(box.stockade("trust", "--show"))
    assert re.search(rf"- filesystem.deny +{box.project}/keys\n", shown)
    assert re.search(rf"\+ network.allow +new.test:443,80 +{more}:1\n", shown)
    assert "+env: {set: {A: two}} # \\u202e" in shown and "kept.test" not in shown
    refused(box.run("true"), "has changed")
    changes = json.loads(ok(box.stockade("trust", "--json")))["changes"]
    assert changes["files"] == [str(more)]
    assert changes["added"] == [{"key": "network.allow", "value": "new.test:443,80"}]
    ok(box.run("true"))
    assert "Nothing has changed" in ok(box.stockade("trust"))


def test_trust_compares_with_what_init_wrote(user_box):
    user_box.write("package.json", "{}")
    ok(user_box.stockade("init"))
    text = (user_box.project / "stockade.yaml").read_text()
    user_box.write("stockade.yaml", text.replace("allow: []", "allow: [new.test]"))
    changes = json.loads(ok(user_box.stockade("trust", "--json")))["changes"]
    assert [each["value"] for each in changes["added"] + changes["removed"]] == ["new.test:443,80"]


def test_profiles_describes_each(user_box):
    box, folder = user_box, user_box.home / ".config/stockade/profiles"
    texts = {
        "plain": b"# For work.\n# More.\nversion: 1\n",
        "windows": b"\xef\xbb\xbf\r\n#For work.\r\nversion: 1\r\n",
        "editor": b"# yaml-language-server: $schema=s.json\n---\n#######\n# For work.\n",
        "bare": b"network:\n  # not about the whole\n  allow: a.test\n",
    }
    for name, text in texts.items():
        box.write(folder / f"{name}.yaml", text)
    box.host("mkfifo", folder / "pipe.yaml")
    rows = {row["name"]: row for row in json.loads(ok(box.stockade("profiles", "--json")))}
    assert [rows[name]["description"] for name in texts] == ["For work."] * 3 + [None]
    assert "cannot be read" in rows["pipe"]["description"]
    assert all(row["description"].endswith(".") for row in rows.values() if row["builtin"])
    assert re.search(r"(?m)^plain +yours +For work\.$", ok(box.stockade("profiles")))


def test_learn_takes_a_shell_line(user_box):
    data = user_box.write(user_box.outside / "data")
    assert f'"{data}"' in ok(user_box.stockade("learn", "-c", f"true && cat {data}"))
    for arguments in ((), ("-c", "true", "true")):
        refused(user_box.stockade("learn", *arguments), "either a command or -c")


def test_a_quarantined_files_rule_is_cited_as_explain_cites_it(user_box):
    assert re.search(r"\n  \.mcp\.json \(base:\d+\)\n", user_box.sh("echo {} > .mcp.json").stderr)


def test_a_report_and_its_messages_keep_their_order_in_one_pipe(user_box):
    ok(user_box.sh("echo x > plain; echo x > .envrc", "--review"))
    lines = ok(user_box.host("sh", "-c", f"{STOCKADE} apply 2>&1")).splitlines()
    assert [line.split()[0] for line in lines] == ["Applied", "stockade:", ".envrc"]


def test_a_program_that_is_nowhere_is_not_blamed_on_the_sandbox(user_box):
    assert "not on your PATH outside either" in user_box.run("absent").stderr


def test_allow_with_no_live_run_says_how_to_keep_the_rule(user_box):
    refused(user_box.stockade("allow", "api.test"), "no live run", "add --project")
