"""The private home, the environment, git's identity, and tools that live under the real home."""

import shutil

import pytest

from support.box import CANARY, STOCKADE, ok


def test_a_home_lasts_for_its_project_alone(box):
    ok(box.sh("echo kept > ~/file"))
    assert ok(box.sh("cat ~/file; echo $HOME")) == f"kept\n{box.home}\n"
    assert box.sh("cat ~/file", cwd=box.outside).stdout == ""
    assert not (box.home / "file").exists()


def test_temporary_and_shared_homes(box):
    for choice, lasts in (("temporary", False), ("shared:team", True)):
        ok(box.sh("echo kept > ~/file", "--home", choice))
        assert bool(box.sh("cat ~/file", "--home", choice, cwd=box.outside).stdout) == lasts
    assert box.sh("cat ~/file").stdout == ""


def test_worktrees_share_a_home_and_a_planted_pointer_does_not(box):
    box.git("init")
    box.git("commit", "--allow-empty", "-m", "first")
    box.git("worktree", "add", box.base / "tree")
    ok(box.sh("echo kept > ~/file"))
    assert box.sh("cat ~/file", cwd=box.base / "tree").stdout == "kept\n"
    box.write(box.outside / ".git", (box.base / "tree/.git").read_text())
    assert box.sh("cat ~/file", cwd=box.outside).stdout == ""


def test_parallel_runs_save_by_rename(box):
    granted = box.write(box.home / ".config/tool/settings", "granted\n")
    script = f"""
        for n in 1 2 3 4 5; do
          until mkdir ~/.lock 2>/dev/null; do sleep 0.01; done
          echo $(($(cat ~/.agent.json 2>/dev/null || echo 0) + 1)) > ~/.draft
          mv ~/.draft ~/.agent.json; rmdir ~/.lock
        done; cat {granted}
    """
    runs = [box.start(STOCKADE, "run", "--read", granted, "-c", script) for _ in range(4)]
    assert [run.communicate() for run in runs] == [("granted\n", "")] * 4
    assert ok(box.sh("cat ~/.agent.json; ls -A ~")) == "20\n.agent.json\n"


def test_variables_pass_only_when_listed(box):
    script = "env; cat /proc/*/environ /proc/*/cmdline"
    env = {"ADMIN_TOKEN": CANARY, "HTTPS_PROXY": f"http://user:{CANARY}@proxy.test"}
    assert CANARY not in box.sh(script, env=env).stdout
    assert f"ADMIN_TOKEN={CANARY}\n" in box.sh(script, "--env", "ADMIN_TOKEN", env=env).stdout


def test_pass_set_and_deny(box):
    flags = box.profile("""
        env:
          pass: ["NODE_*"]
          set: {MODE: "${NODE_ENV}-x", DROPPED: "${UNSET?}", NO: 010, EMPTY: "", NODE_SET: a}
          deny: [NODE_AUTH_TOKEN, NODE_SET]
    """)
    done = box.run(
        *flags, "--env", "A=b=$c", "env", env={"NODE_ENV": "test", "NODE_AUTH_TOKEN": "t"}
    )
    inside = dict(line.split("=", 1) for line in ok(done).splitlines())
    wanted = {"NODE_ENV": "test", "MODE": "test-x", "NO": "010", "EMPTY": "", "A": "b=$c"}
    assert wanted.items() <= inside.items()
    assert not {"NODE_AUTH_TOKEN", "NODE_SET", "DROPPED"} & inside.keys()
    assert inside["STOCKADE_RUN"] == box.events("start")[0]["run"]


def test_the_user_has_a_name(box):
    assert ok(box.sh("id -u; whoami")).split() == [str(box.uid), "user" if box.uid else "root"]


@pytest.mark.parametrize("included", [False, True])
def test_git_has_the_users_identity_and_ignore_list(box, included):
    identity = '[user]\nname = "A \\"B\\" C"\nemail = a@example.test\n'
    box.write(box.home / ".identity", identity)
    first = "[include]\npath = .identity\n" if included else identity
    box.write(box.home / ".gitconfig", f"{first}[credential]\nhelper = !echo {CANARY}\n")
    box.write(box.home / ".config/git/ignore", "*.swp")
    box.git("init")
    for name in ("code", "code.swp", ".env", "my token"):
        box.write(name)
    done = box.sh("git add -A && git commit -qm work && git config -l", "--deny", "my token")
    assert CANARY not in ok(done)
    assert box.git("log", "--format=%an %ae", "--name-only") == 'A "B" C a@example.test\n\ncode\n'


def test_tokens_in_a_repositorys_config_are_hidden(box):
    box.git("init")
    box.git("remote", "add", "origin", f"https://bot:{CANARY}@git.test/app.git")
    box.git("remote", "add", "ssh", "ssh://git@git.test/app.git")
    box.git("config", f"url.https://{CANARY}@git.test/.insteadOf", "short:")
    box.git("config", "include.path", "extra")
    box.write(".git/extra", f'[http "https://git.test/"]\nextraheader = AUTHORIZATION: {CANARY}\n')
    before = (box.project / ".git/config").read_text()
    output = ok(box.sh("git config -l; cat .git/config .git/extra"))
    assert CANARY not in output
    assert "remote.origin.url=https://git.test/app.git\n" in output
    assert "remote.ssh.url=ssh://git@git.test/app.git\n" in output
    assert (box.project / ".git/config").read_text() == before
    assert CANARY in ok(box.sh("cat .git/config", "--read", ".git/config"))


def on_path(box, *folders):
    box.env["PATH"] = ":".join([*(str(box.home / f) for f in folders), "/usr/bin", "/bin"])


def test_an_npm_agent_under_nvm(box):
    prefix = box.home / ".nvm/versions/node/v20"
    box.script(prefix / "bin/mynode", 'exec /bin/sh "$@"')
    box.write(prefix / "lib/node_modules/dep/data", "dependency\n")
    body = (
        f"#!/usr/bin/env mynode\ncat {prefix}/lib/node_modules/dep/data {prefix}/etc/npmrc ~/.npmrc"
    )
    box.write(prefix / "lib/node_modules/agent/cli.js", body, 0o755)
    box.link(prefix / "bin/agent", "../lib/node_modules/agent/cli.js")
    box.write(prefix / "etc/npmrc")
    box.write(box.home / ".npmrc")
    on_path(box, prefix / "bin")
    assert box.run("agent").stdout == "dependency\n"
    box.sh(f"touch {prefix}/bin/planted")
    assert not (prefix / "bin/planted").exists()


def test_a_pipx_agent_and_a_native_one_behind_local_bin(box):
    venv = box.home / ".local/share/pipx/venvs/agent"
    ok(box.host("python3", "-m", "venv", "--without-pip", venv))
    box.write(next(venv.glob("lib/*/site-packages")) / "agent.py", "print('from the venv')")
    box.write(venv / "bin/agent", f"#!{venv}/bin/python\nimport agent", 0o755)
    box.link(box.home / ".local/bin/agent", venv / "bin/agent")
    native = box.script(box.home / ".local/share/native/versions/1.0", "echo native")
    box.link(box.home / ".local/bin/native", native)
    box.write(box.home / ".local/share/app/token")
    box.write(box.home / ".local/bin/.env")
    on_path(box, ".local/bin")
    done = box.sh("agent; native; cat ~/.local/share/app/token ~/.local/bin/.env")
    assert done.stdout == "from the venv\nnative\n"


def test_rustup_without_cargos_credentials(box):
    box.script(box.home / ".cargo/bin/cargo", "cat ~/.rustup/toolchains/stable/version")
    box.write(box.home / ".rustup/toolchains/stable/version", "1.0\n")
    box.write(box.home / ".cargo/credentials.toml")
    assert box.sh("cat ~/.rustup/toolchains/stable/version").stdout == ""
    on_path(box, ".cargo/bin")
    done = box.sh("cargo; cat ~/.cargo/credentials.toml; mkdir ~/.cargo/registry")
    assert ok(done) == "1.0\n"


def test_a_projects_venv_reaches_a_listed_toolchain_and_nothing_else(box):
    real = box.home / ".local/share/uv/python/cpython-3/bin/python3"
    box.script(real, "echo managed")
    box.link(".venv/bin/python", real)
    box.write(".venv/pyvenv.cfg", f"home = {real.parent}\n")
    assert ok(box.run(".venv/bin/python")) == "managed\n"

    private = box.script(box.home / "private/bin/python", f"echo {CANARY}")
    box.write(box.home / "private/lib/data")
    box.link("venv/bin/python", private)
    box.write("venv/pyvenv.cfg", f"home = {private.parent}\n")
    box.write("script", f"#!{private}\n", 0o755)
    box.link("bin", private.parent)
    box.env["PATH"] = f"{box.project}/bin:{box.project}/venv/bin:/usr/bin:/bin"
    for command in ("venv/bin/python", "./script", "python", "cat ~/private/lib/data"):
        assert CANARY not in box.sh(command).stdout + box.run(command).stdout


def test_a_careless_path_shows_neither_the_home_nor_a_secret(box):
    box.write(box.home / "notes")
    box.write(box.home / "share/notes")
    key = box.write(box.home / ".ssh/bin/key", mode=0o700)
    box.script(box.home / "bin/tool", "echo tool")
    box.link(box.home / "bin/key", key)
    on_path(box, "", "bin", ".ssh/bin", "..")
    assert box.sh(f"tool; cat ~/notes ~/share/notes {key} ~/bin/key").stdout == "tool\n"


def test_a_command_given_by_its_path_runs(box):
    agent = box.outside / "agent"
    shutil.copy("/bin/echo", agent)
    sibling = box.write(box.outside / "sibling")
    assert ok(box.run(agent, "hello")) == "hello\n"
    shutil.copy("/bin/cat", agent)
    assert box.run(agent, sibling).stdout == ""
