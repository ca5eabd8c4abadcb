import itertools
import os
import socket

import pytest

from support import tiers
from support.box import CANARY, ok, refused


def listing(folder):
    return sorted(map(str, folder.rglob("*")))


def test_only_the_workspace_is_the_hosts(box):
    secret = box.write(box.outside / "secret")
    notes = box.write(box.home / "notes")
    done = box.sh(f"""
        echo inside > made; cat {secret} {notes}
        mkdir -p {box.outside}; touch {box.outside}/new ~/new /usr/new /new; echo ran
    """)
    assert done.stdout == "ran\n"
    assert (box.project / "made").read_text() == "inside\n"
    assert not any(map(os.path.exists, (box.outside / "new", box.home / "new", "/usr/new")))
    assert ok(box.run("--read", box.outside, "cat", secret)) == CANARY


@pytest.mark.parametrize(("mode", "sees"), [("read-only", True), ("none", False)])
def test_workspace_modes(box, mode, sees):
    file = box.write("file")
    done = box.sh(f"cat {file}; touch {box.project}/new; pwd", *box.profile(f"workspace: {mode}"))
    assert done.stdout == (f"{CANARY}{box.project}\n" if sees else f"{box.home}\n")
    assert listing(box.project) == [str(file)]


def test_the_workspace_is_the_repositorys_top_level_unless_one_is_named(box):
    box.git("init")
    box.write("top")
    below = box.mkdir("a/b")
    assert ok(box.sh("pwd; cat ../../top", cwd=below)) == f"{below}\n{CANARY}"
    assert box.sh("pwd; cat ../../top", "-C", below).stdout == f"{below}\n"


def test_dotfiles_in_git_do_not_widen_a_project_to_the_home(box):
    box.git("init", cwd=box.home)
    box.write(box.home / "notes")
    done = box.sh("cat ../notes; touch made", cwd=box.mkdir(box.home / "app"))
    assert ok(done) == ""
    assert (box.home / "app/made").exists()


def test_the_home_and_its_ancestors_are_no_workspace(box):
    for folder in (box.home, box.base, "/"):
        refused(box.run("true", cwd=folder), "cannot be the workspace")
    ok(box.run(*box.profile("workspace: none"), "true", cwd=box.home))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_deepest_rule_wins_in_any_order(user_box, order):
    box = user_box
    box.write("a/hidden")
    box.write("a/b/shown", "shown")
    box.mkdir("a/b/c")
    rules = ["deny: a", "read: a/b", "write: a/b/c"]
    flags = [w for n in order for w in box.profile(f"filesystem: {{{rules[n]}}}")]
    done = box.sh("cat a/hidden a/b/shown; touch a/new a/b/new a/b/c/new", *flags)
    assert done.stdout == "shown"
    assert list(box.project.rglob("new")) == [box.project / "a/b/c/new"]


def test_on_one_path_deny_beats_protect_beats_write_beats_read(box):
    file = box.write(box.outside / "file", "old")
    script = f"cat {file}; echo -n new > {file}"
    flags = [word for flag in ("--deny", "--protect", "--write", "--read") for word in (flag, file)]
    assert box.sh(script, *flags).stdout == ""
    assert box.sh(script, *flags[2:]).stdout == "old"
    assert box.sh(script, "--protect", file).stdout == ""
    assert file.read_text() == "old"
    ok(box.sh(script, *flags[4:]))
    assert file.read_text() == "new"


@pytest.mark.parametrize("flag", ["--deny", "--protect"])
def test_a_restricted_file_and_its_parents_stay_in_place(box, flag):
    file = box.write("a/b/token")
    box.write("a/b/free", "free")
    done = box.python(
        """
        import os, subprocess
        os.rename("a/b/free", "moved")
        subprocess.run('''chmod 644 a/b/token; cat a/b/token; echo x > a/b/token; ln a/b/token hard
            cat hard; mv a/b/token t; mv a/b b; mv a z; rm -rf a''', shell=True)
        """,
        *(flag, "a/b/token"),
    )
    assert ok(done) == ("" if flag == "--deny" else CANARY)
    assert file.read_text() == CANARY
    assert sorted(os.listdir(box.project)) == ["a", "moved"]


def test_denying_the_home_leaves_the_private_one_and_the_workspace(box):
    project = box.mkdir(box.home / "src/app")
    flags = box.profile("filesystem:\n  deny: [~]")
    ok(box.sh("touch made ~/kept", *flags, cwd=project))
    assert (project / "made").exists()
    refused(box.run("--deny", ".", "true"), "where the command would start")


def test_an_absent_grant_is_reported_and_not_created(box):
    absent = box.outside / "absent"
    done = box.sh(f"mkdir -p {absent}; touch {box.outside}/new; echo ran", "--write", absent)
    assert done.stdout == "ran\n"
    assert f"{absent} does not exist" in done.stderr
    assert listing(box.outside) == []


def test_an_absent_denial_leaves_no_trace(box):
    done = box.sh("ls -A", "--deny", "absent/secret")
    assert (done.returncode, done.stdout, done.stderr, listing(box.project)) == (0, "", "", [])


def test_denying_a_link_hides_what_it_leads_to(box):
    box.write("vault/key")
    box.link("secrets", "vault")
    for _ in range(2):
        done = box.sh("cat secrets/key vault/key; rm secrets", "--deny", "secrets")
        assert (done.stdout, "put back" in done.stderr) == ("", True)
    assert ok(box.sh("cat secrets/key")) == CANARY


@pytest.mark.parametrize("mode", [0o000, 0o100, 0o400])
def test_a_closed_folder_cannot_be_opened_from_inside(box, mode):
    box.write("closed/token")
    box.write("closed/.env")
    (box.project / "closed").chmod(mode)
    done = box.sh(
        "chmod 700 closed; cat closed/token closed/.env; echo ran", "--deny", "closed/token"
    )
    assert CANARY not in done.stdout
    assert done.stdout.endswith("ran\n")


def test_a_denial_under_another_users_closed_folder_still_starts(box):
    secret = box.write(box.outside / "theirs/run/token")
    os.chown(box.outside / "theirs", 54399, 54399)
    (box.outside / "theirs").chmod(0o700)
    done = box.sh(f"cat {secret}; echo ran", "--read", box.outside, "--deny", secret)
    assert done.stdout == "ran\n"


def test_a_dotfile_managers_link_can_be_granted(box):
    real = box.write(box.outside / "gitconfig", "[user]\nsigningkey = ABC\n")
    sibling = box.write(box.outside / "other")
    link = box.link(box.home / ".gitconfig", real)
    script = f"git config user.signingkey; git config --global a.b c; cat {sibling}"
    assert box.sh(script, "--read", link).stdout == "ABC\n"
    assert real.read_text() == "[user]\nsigningkey = ABC\n"
    assert ok(box.sh("ls -A ~")) == "", "the link is gone from the private home"


@pytest.mark.parametrize("rule", ["docs", "docs/id", "docs/*"])
def test_a_planted_link_never_redirects_a_grant(box, rule):
    box.write(box.home / "private/id")
    ok(box.sh(f"ln -s {box.home}/private docs"))
    refused(box.sh("cat docs/id", "--read", rule), "could have planted")


def test_a_link_planted_in_another_project_is_remembered(box):
    box.write(box.home / "private/id")
    box.link(box.outside / "mine", box.home / "private")
    script = f"cat {box.home}/private/id"
    assert ok(box.sh(script, "--read", box.outside / "mine")) == CANARY
    ok(box.sh(f"ln -s {box.home}/private docs", cwd=box.outside))
    refused(box.sh(script, "--read", box.outside / "docs"), "could have planted")
    refused(box.sh(script, "-C", box.outside / "docs"), "could have planted")
    ok(box.stockade("clean", "--forget", box.outside))
    assert ok(box.sh(script, "--read", box.outside / "docs")) == CANARY


@pytest.mark.parametrize("planted", ["tools", "tools/file"])
def test_a_link_in_the_private_home_never_redirects_a_mount_point(box, planted):
    file = box.write(box.home / "tools/file", "granted")
    ok(box.sh(f"mkdir -p $(dirname ~/{planted}); ln -s /oldroot{box.outside}/x ~/{planted}"))
    done = box.run("--read", file, "cat", file)
    assert ok(done) == "granted"
    assert "in the way of a mount" in done.stderr
    assert listing(box.outside) == []


def test_a_planted_link_never_redirects_the_audit_log(box):
    target = box.write(box.home / ".bashrc", "")
    box.link("log.jsonl", target)
    refused(box.run("--audit", "log.jsonl", "true"), "could have planted")
    assert target.read_text() == ""


def test_a_planted_link_does_not_mask_the_system(box):
    box.link(".env", "/usr/bin/cat")
    box.link(".ssh", "/usr")
    assert ok(box.sh("echo fine | cat")) == "fine\n"


def test_built_in_secrets_are_hidden_inside_a_grant(box):
    names = (".ssh/id", ".aws/credentials", ".npmrc", ".config/gh/hosts.yml", "src/x/.env.local")
    secrets = " ".join(str(box.write(box.home / name)) for name in names)
    box.write(box.home / "notes", "notes")
    done = box.sh(f"cat ~/notes {secrets}", "--read", box.home)
    assert done.stdout.startswith("notes")
    assert CANARY not in done.stdout
    assert ok(box.sh("cat ~/.aws/credentials", "--read", box.home, "--read", "~/.aws")) == CANARY
    assert box.sh("cat ~/.aws/credentials", "--read", "~/.*").stdout == ""


def test_a_hidden_env_file_reads_as_a_comment(box):
    box.write(".env")
    box.write("a/b/.env.production")
    box.write(".env.example", "KEY=\n")
    box.write("lib/.env/pyvenv.cfg", "a venv\n")
    box.write(".envs/production")
    done = box.sh("cat .env a/b/.env.production .env.example lib/.env/pyvenv.cfg .envs/production")
    assert done.stdout == "# Hidden by Stockade.\n" * 2 + "KEY=\na venv\n"
    assert ok(box.sh("cat .env", "--read", ".env")) == CANARY


def test_what_the_host_would_run_is_read_only(box):
    box.git("init")
    names = (".git/config", ".git/hooks/pre-commit", "sub/.mcp.json", ".vscode/tasks.json")
    files = [box.write(name, "# host\n") for name in names]
    script = f"for f in {' '.join(names)}; do echo '# agent' >> $f; done; mv .git g"
    box.sh(script)
    assert {file.read_text() for file in files} == {"# host\n"}
    box.sh(script, *box.profile("filesystem: {unprotect: .vscode/tasks.json}"))
    assert ["agent" in file.read_text() for file in files] == [False, False, False, True]


def test_a_profile_in_use_is_read_only(box):
    profile = box.write("ci/profile.yaml", "version: 1\n")
    box.sh("echo 'home: temporary' >> ci/profile.yaml; mv ci old", "-p", profile)
    assert profile.read_text() == "version: 1\n"
    box.sh("mkdir -p ~/.config/stockade; touch ~/.config/stockade/config.yaml ~/ok", "--write", "~")
    assert (box.home / "ok").exists()
    assert listing(box.home / ".config/stockade") == []


def test_the_state_is_never_visible(box):
    ok(box.sh(f"echo {CANARY} > ~/login"))
    assert box.sh(f"ls -A {box.state}; grep -r {CANARY} ~", "--write", box.home).stdout == ""
    refused(box.run("--read", box.state / "homes", "true"), "own state")
    assert box.state.stat().st_mode & 0o777 == 0o700


CONNECT = """
    import socket, sys
    client = socket.socket(socket.AF_UNIX)
    sys.exit(client.connect_ex({!r}) and 1)
"""


@pytest.mark.parametrize("name", ["run/daemon.sock", "node_modules/x/daemon.sock"])
def test_a_hosts_socket_is_hidden_unless_granted(box, name):
    path = box.outside / name
    box.mkdir(path.parent)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        path.chmod(0o777)
        server.listen()
        server.setblocking(False)
        for flag in ("--read", "--write"):
            assert box.python(CONNECT.format(str(path)), flag, box.outside).returncode == 1
        with pytest.raises(BlockingIOError):
            server.accept()
        done = box.python(CONNECT.format(str(path)), "--read", box.outside, "--read", path)
        if tiers.differs("A granted socket", "vm"):
            refused(done, "cannot pass a socket in")
        else:
            ok(done), server.accept()


def test_abstract_sockets_and_pipes_of_the_host_are_out_of_reach(box):
    name = f"\0{box.base}"
    os.mkfifo(box.outside / "pipe")
    (box.outside / "pipe").chmod(0o666)
    pipe = os.open(box.outside / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()
        assert box.python(CONNECT.format(name)).returncode == 1
    box.sh(f"echo first > {box.outside}/pipe", "--read", box.outside)
    done = box.sh(f"echo second > {box.outside}/pipe", "--write", box.outside / "pipe")
    if barred := tiers.differs("A granted socket", "vm"):
        refused(done, "cannot pass a pipe in")
    assert os.read(pipe, 100) == (b"" if barred else b"second\n")


@tiers.skip("Making a socket", "vm")
def test_sockets_work_inside(box):
    source = """
        import socket
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind("own.sock"); server.listen(); client.connect("own.sock"); print("connected")
    """
    assert ok(box.python(source)) == "connected\n"


@pytest.mark.parametrize("tmpdir", [None, "/missing", "home"])
def test_tmp_is_private(box, tmpdir):
    name = f"/tmp/{box.base.name}"
    env = {"TMPDIR": box.home if tmpdir == "home" else tmpdir}
    made = ok(box.sh(f"mktemp && touch {name} /var{name}", "--env", "TMPDIR", env=env)).strip()
    assert not any(map(os.path.exists, (made, name, f"/var{name}")))


def test_mounts_below_a_grant_come_along_read_only(box):
    disk = box.mkdir(box.outside / "disk")
    setup = f"mount -t tmpfs x {disk}; echo hi > {disk}/f"
    script = f"cat {box.outside}/disk/f; touch {box.outside}/disk/new || echo refused"
    assert (
        ok(box.under_mounts(setup, "run", "--read", box.outside, "-c", script)) == "hi\nrefused\n"
    )


def test_odd_names_stay_names(box):
    odd = box.mkdir(box.outside / "a b,c:d\n$(x) \\040 'é\udcff [id]")
    box.write(odd / "--bind")
    box.write(odd / "plain", "plain")
    assert box.sh("cat ./--bind plain", "--deny", odd / "--bind", cwd=odd).stdout == "plain"


@pytest.mark.parametrize("path", ["/", "/proc", "/dev", "/usr/.."])
def test_the_kernels_folders_cannot_be_granted(root_box, path):
    refused(root_box.run("--read", path, "true"), "cannot be granted")


_LOG_INS = {
    "CLAUDE_CONFIG_DIR": (".claude", ".credentials.json", "backups/a", "ide/1.lock"),
    "CODEX_HOME": (".codex", "auth.json"),
    "GEMINI_CLI_HOME": (
        "",
        *(f".gemini/{n}.json" for n in ("oauth_creds", "gemini-credentials", "mcp-oauth-tokens")),
    ),
    "XDG_CONFIG_HOME": (".config", "anthropic/key", "gh/hosts.yml", "gcloud/credentials.db"),
    "XDG_DATA_HOME": (".local/share", "opencode/auth.json", "keyrings/login"),
    "XDG_CACHE_HOME": (".cache", "huggingface/token"),
    "CARGO_HOME": (".cargo", "credentials.toml"),
}


@pytest.mark.parametrize("moved", [False, True], ids=["usual", "moved"])
def test_log_ins_are_hidden_wherever_their_variables_put_them(box, moved):
    for number, (variable, (usual, *names)) in enumerate(_LOG_INS.items()):
        folder = box.home / (f"moved/{number}" if moved else usual)
        box.env |= {variable: folder} if moved else {}
        box.write(folder / "notes", "plain\n")
        for name in names:
            box.write(folder / name)
    for name in (".claude.json", ".claude.json.backup"):
        box.write(box.env.get("CLAUDE_CONFIG_DIR", box.home) / name)
    assert box.sh("grep -rh '' ~", "--read", "~").stdout == "plain\n" * len(_LOG_INS)


def test_variables_that_name_files_lists_and_shared_folders(box):
    box.write("plain", "plain\n")
    box.env |= {
        "KUBECONFIG": f"{box.write(box.home / 'a')}:{box.write('b').name}:",
        "AWS_SHARED_CREDENTIALS_FILE": f"~/{box.write(box.home / 'c').name}",
        "GNUPGHOME": box.write(box.home / "keys/d").parent,
        "DOCKER_CONFIG": box.write("config.json").parent,
        "GH_CONFIG_DIR": box.write(box.home / "hosts.yml").parent,
        "HISTFILE": "/dev/null",
        "AZURE_CONFIG_DIR": "/usr",
    }
    assert box.sh("grep -rh '' ~ . 2>/dev/null", "--read", "~").stdout == "plain\n"
    assert ok(box.run("--read", "b", "cat", "b")) == CANARY
