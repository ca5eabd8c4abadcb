"""The tool that runs inside is the one that runs outside, and it writes to the private home."""

import base64
import hashlib
import json
import os
import sys

import pytest
import yaml

from support import managers, packages
from support.box import CANARY, ok
from support.managers import SLOW, fake, inside, install, on_path, outside, same
from support.network import Web


def wheels(box, *names):
    for name in names:
        box.write(f"wheels/{name}-1-py3-none-any.whl", packages.wheel(name))
    return "--no-index --find-links wheels"


def mise_with_nodes(box, data=".local/share/mise"):
    install(box, "mise")
    box.env["MISE_OFFLINE"] = "1"
    for version in ("16.1.0", "18.2.0"):
        fake(box, f"{data}/installs/node/{version}/bin/node", f"v{version}")
    settings = f'[tools]\nnode = "16"\n[env]\nDEPLOY = "{CANARY}"\n'
    box.write(box.home / ".config/mise/config.toml", settings)
    outside(box, "mise reshim")
    on_path(box, f"{data}/shims")


def test_mises_global_version_and_a_project_trusted_on_the_host(box):
    mise_with_nodes(box)
    assert same(box, "node") == "v16.1.0\n"
    assert CANARY not in inside(box, "cat ~/.config/mise/config.toml; mise env")
    box.write("mise.toml", '[tools]\nnode = "18"\n[env]\nMODE = "test"\n')
    assert "not trusted" in box.sh("node").stderr
    outside(box, "mise trust")
    assert same(box, "node; mise reshim; mise exec -- printenv MODE") == "v18.2.0\ntest\n"


def test_mise_in_other_folders_and_with_a_file_above_the_project(user_box):
    box = user_box
    box.env["XDG_DATA_HOME"] = box.home / "data"
    mise_with_nodes(box, "data/mise")
    (box.home / ".config").rename(box.home / "settings")
    box.env["XDG_CONFIG_HOME"] = box.home / "settings"
    assert same(box, "node") == "v16.1.0\n"
    assert inside(box, "mise use -g node@18 >&2; node") == "v18.2.0\n"
    for project in (box.home / "work/app", box.outside / "app"):
        box.write(project.parent / "mise.toml", f'[tools]\nnode = "18"\n[env]\nKEY = "{CANARY}"')
        outside(box, "mise trust ../mise.toml", cwd=box.mkdir(project))
        assert same(box, "node", "--home", "temporary", cwd=project) == "v18.2.0\n"
        assert CANARY not in inside(box, "cat ../mise.toml", cwd=project)


@pytest.mark.parametrize("home", ["project", "temporary"])
def test_fnm_switches(user_box, home):
    box, versions = user_box, user_box.home / ".local/share/fnm/node-versions"
    install(box, "fnm")
    managers.node18(box, versions / "v18.20.0/installation")
    fake(box, versions / "v16.0.0/installation/bin/node", "v16.0.0")
    outside(box, "fnm default 16")
    box.env |= json.loads(outside(box, "fnm env --json"))
    on_path(box, f"{box.env['FNM_MULTISHELL_PATH']}/bin")
    for _ in range(2):
        script = "node -v; fnm use 18 >&2; readlink -f $(which node)"
        assert inside(box, script, "--home", home).split() == [
            "v16.0.0",
            f"{versions}/v18.20.0/installation/bin/node",
        ]
    assert outside(box, "node -v") == "v16.0.0\n"


def test_uv_installs_a_tool_beside_the_hosts(box):
    install(box, "uv")
    where = wheels(box, "first", "second")
    outside(box, f"uv tool install {where} first")
    script = "first; second; uv tool list | grep -c ^-"
    assert inside(box, f"uv tool install {where} second; {script}") == "first\nsecond\n2\n"
    assert inside(box, script) == "first\nsecond\n2\n"
    assert box.host("sh", "-c", "second").returncode == 127
    assert box.sh("echo >> ~/.local/bin/first").returncode
    outside(box, "uv tool uninstall first")
    assert inside(box, "ls ~/.local/bin") == "second\nuv\n"


def test_pip_installs_for_the_user_beside_the_hosts(user_box):
    box = user_box
    on_path(box, ".local/bin")
    pip = f"python3 -m pip -q install --user --break-system-packages {wheels(box, 'one', 'two')}"
    outside(box, f"{pip} one")
    assert inside(box, f"{pip} two; one; two; python3 -c 'import one, two'") == "one\ntwo\n"
    box.write("wheels/one-2-py3-none-any.whl", packages.wheel("one", 2, script=False))
    assert "Version: 2" in inside(box, f"{pip} -U one; python3 -m pip show one")


@pytest.mark.slow
def test_pipx_installs_beside_the_hosts(user_box):
    box = user_box
    install(box, "pipx")
    box.env["PIP_NO_INDEX"] = "1"
    wheels(box, "one", "two")
    pipx = "export PIP_NO_INDEX=1; pipx install -q --skip-maintenance >&2"
    outside(box, f"{pipx} wheels/one-*")
    assert inside(box, f"{pipx} wheels/two-*; one; two") == "one\ntwo\n"


def test_a_denial_of_a_folder_holds_for_its_entries(user_box):
    box = user_box
    fake(box, ".local/bin/tool", "tool")
    fake(box, ".pyenv/shims/shim", "shim")
    on_path(box, ".local/bin", ".pyenv/shims")
    script = "tool; shim; true"
    for denied, seen in (
        ("~", "tool shim"),
        ("~/.local/bin", "shim"),
        ("~/.pyenv/shims/s*", "tool"),
    ):
        flags = ("--deny", "~", "--deny", denied.replace("~", str(box.home)), "--home", "temporary")
        assert ok(box.sh(script, *flags[2:])).split() == seen.split()
        assert ok(box.sh(script, "--deny", box.home, *flags[2:])).split() == seen.split()


def test_a_planted_link_does_not_lead_a_copy_out_of_the_private_home(box):
    version = box.write(box.home / ".pyenv/version", "3.1\n")
    fake(box, ".pyenv/shims/python", "shim")
    on_path(box, ".pyenv/shims")
    ok(box.sh(f"rm -r ~/.pyenv; ln -s {box.outside} ~/.pyenv"))
    version.write_text("3.12\n")
    assert inside(box, "cat ~/.pyenv/version; python") == "3.12\nshim\n"
    ok(box.sh("chmod 0 ~/.pyenv/shims ~/.pyenv"))
    fake(box, ".pyenv/shims/pip", "another")
    assert inside(box, "pip") == "another\n"
    assert not os.listdir(box.outside)


@pytest.mark.slow
def test_poetry_has_a_copy_of_this_projects_environment(user_box):
    box = user_box
    install(box, "poetry")
    wheels(box, "one", "two")
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n'
    for folder in (box.project, box.outside):
        box.write(folder / "pyproject.toml", project + "[tool.poetry]\npackage-mode = false\n")
    outside(box, "poetry add -q wheels/one-*")
    outside(box, "poetry install -q", cwd=box.outside)
    assert same(box, "poetry run one; poetry env info -p").startswith("one\n")
    assert inside(box, "poetry run one", "--home", "temporary") == "one\n"
    script = "poetry remove -q one; poetry add -q wheels/two-*; poetry run two"
    assert inside(box, f"{script}; ls -d ~/.cache/pypoetry/virtualenvs/app* | wc -l") == "two\n1\n"


def test_a_log_in_in_poetrys_environment_is_not_copied(user_box):
    box, digest = user_box, hashlib.sha256(bytes(user_box.project)).digest()
    name = f"app-{base64.urlsafe_b64encode(digest)[:8].decode()}-py3.11"
    venv = box.home / ".cache/pypoetry/virtualenvs" / name
    fake(box, ".local/bin/poetry", "poetry")
    fake(box, venv / "bin/tool", "tool")
    box.write(venv / "pip.conf", f"[global]\nindex-url = https://me:{CANARY}@api.test\n")
    on_path(box, ".local/bin")
    assert inside(box, f"{venv}/bin/tool; cat {venv}/pip.conf") == "tool\n"


def test_pre_commit_uses_the_hosts_cache(user_box):
    box = user_box
    install(box, "pre-commit")
    hook = "- {id: say, name: say, entry: say, language: script, verbose: true}\n"
    hooks = box.mkdir(box.outside / "hooks")
    box.script(hooks / "say", "echo from the hook")
    box.repository({".pre-commit-hooks.yaml": hook}, hooks)
    revision = box.git("rev-parse", "HEAD", cwd=hooks).strip()
    config = f"repos: [{{repo: {hooks}, rev: '{revision}', hooks: [{{id: say}}]}}]\n"
    box.repository({".pre-commit-config.yaml": config})
    outside(box, "pre-commit install --install-hooks")
    assert "from the hook" in inside(box, "echo two > file; git commit -qam two 2>&1")


def test_an_installation_under_opt_is_whole_but_for_its_log_ins(box):
    prefix = box.home / ".local/opt/x"
    box.script(prefix / "bin/x", 'cat "$(dirname "$0")/../src/data"')
    box.write(prefix / "src/data", "data\n")
    for name in ("x/etc/npmrc", "x/.env", "y/data"):
        box.write(prefix.parent / name)
    on_path(box, prefix / "bin")
    assert same(box, "x") == "data\n"
    assert CANARY not in box.sh("cd ~/.local/opt; cat x/etc/npmrc x/.env y/data").stdout


def test_the_api_runs_the_callers_venv(box):
    venv = box.home / "envs/job"
    ok(box.host("python3", "-m", "venv", "--without-pip", venv))
    site = next(venv.glob("lib/*/site-packages"))
    box.write(site / "mine.py", "print('from the venv')")
    box.write(site / "stockade.pth", next(p for p in sys.path if p.endswith("site-packages")))
    source = "import stockade, sys; stockade.Sandbox().run([sys.executable, '-m', 'mine'], check=1)"
    assert ok(box.host(venv / "bin/python", "-c", source)) == "from the venv\n"


def test_npm_installs_into_a_prefix_beside_the_hosts(user_box):
    box, prefix = user_box, user_box.home / ".nvm/versions/node/v20.0.0"
    box.mkdir(prefix / "lib/node_modules")
    install(box, "node", "npm")
    on_path(box, prefix / "bin")
    for name in ("one", "two"):
        box.write(f"{name}.tgz", packages.tarball(name))
    npm = f"npm install -gs --offline --no-update-notifier --prefix {prefix}"
    outside(box, f"{npm} ./one.tgz")
    assert inside(box, f"{npm} ./two.tgz; one; two") == "one\ntwo\n"


def test_corepack_runs_the_version_that_the_host_has(user_box):
    box, cache = user_box, user_box.home / ".cache/node/corepack"
    install(box, "corepack", "node")
    kept = managers.copy(box, managers.MODULES / "yarn", cache / "v1/yarn/1.22.22")
    about = {"locator": {"name": "yarn", "reference": "1.22.22"}, "hash": "sha1.0"}
    box.write(kept / ".corepack", json.dumps(about | {"bin": {"yarn": "./bin/yarn.js"}}))
    box.write(cache / "lastKnownGood.json", '{"yarn": "1.22.22"}')
    outside(box, "corepack enable --install-directory ~/.local/bin yarn")
    assert same(box, "yarn --version") == "1.22.22\n"


def test_pnpm_has_its_store_in_the_private_home(user_box):
    box, home = user_box, user_box.home / ".local/share/pnpm"
    install(box, "node")
    box.link(home / "pnpm", managers.PROGRAMS["pnpm"])
    on_path(box, home)
    box.env["PNPM_HOME"] = home
    for name in ("one", "two"):
        box.write(f"{name}.tgz", packages.tarball(name))
    box.write("package.json", "{}")
    add = "pnpm add -s --offline --config.update-notifier=false"
    outside(box, f"{add} ./one.tgz; {add} -g $PWD/one.tgz")
    script = f"{add} ./two.tgz; pnpm exec two; {add} -g $PWD/two.tgz; one; two"
    assert inside(box, script) == "two\none\ntwo\n"
    assert not (box.project / ".pnpm-store").exists()


def test_bun_installs_beside_the_hosts(user_box):
    box = user_box
    install(box, "node")
    box.link(box.home / ".bun/bin/bun", managers.PROGRAMS["bun"])
    on_path(box, ".bun/bin")
    for name in ("one", "two"):
        box.write(f"{name}.tgz", packages.tarball(name))
    outside(box, "bun add -g $PWD/one.tgz")
    assert inside(box, "bun add -g $PWD/two.tgz >&2; one; two") == "one\ntwo\n"


def test_go_switches_to_the_toolchain_that_the_host_has(user_box):
    box = user_box
    install(box, "go")
    box.env["GOPATH"] = box.home / "code/go"
    architecture = outside(box, "go env GOARCH").strip()
    name = f"v0.0.1-go1.99.0.linux-{architecture}"
    toolchain = box.home / f"code/go/pkg/mod/golang.org/toolchain@{name}"
    fake(box, toolchain / "bin/go", "go version go1.99.0")
    fake(box, "code/go/bin/tool", "tool")
    box.write(box.home / "code/go/src/other/main.go")
    on_path(box, "code/go/bin")
    box.write(box.home / ".config/go/env", f"GOTOOLCHAIN=local\nGOPROXY=https://{CANARY}@a.test\n")
    assert same(box, "go env GOTOOLCHAIN GOPATH; tool") == f"local\n{box.env['GOPATH']}\ntool\n"
    script = f"touch $GOPATH/bin/new; {toolchain}/bin/go; go env; ls $GOPATH"
    output = inside(box, script)
    assert output.startswith("go version go1.99.0") and output.endswith("\nbin\npkg\n")
    assert CANARY not in output


@pytest.mark.slow
def test_conda_keeps_its_environment_and_makes_new_ones_in_the_private_home(user_box):
    box, root = user_box, user_box.home / "miniforge3"
    box.write(root / "conda-meta/history", "")
    box.link(root / "condabin/conda", SLOW / "conda/bin/conda")
    box.write(root / "pkgs/urls.txt")
    box.write(root / ".condarc", f"# {CANARY}\n")
    box.write(root / "envs/work/conda-meta/history", "")
    box.write(root / "envs/work/conda-meta/state", json.dumps({"env_vars": {"KEY": CANARY}}))
    box.write(root / "envs/work/data/version", "work\n")
    box.script(root / "envs/work/bin/tool", 'cat "$CONDA_PREFIX/data/version"')
    on_path(box, root / "condabin", root / "envs/work/bin")
    box.env["CONDA_PREFIX"] = root / "envs/work"
    assert same(box, f"tool; conda run -p {root}/envs/work tool").split() == ["work", "work"]
    box.mkdir(box.home / ".conda")
    assert inside(box, f"conda activate {root}/envs/work; tool") == "work\n"
    inside(box, f"conda create -qy --offline -p {root}/envs/new; ! grep -rs {CANARY} {root}")


# Managers that no package registry carries, in their documented layouts: the file that chooses a
# version, where that version's program lies, the folder on PATH, and what the tool writes.
LAYOUTS = {
    "pyenv": (".pyenv/version", ".pyenv/versions/7/bin", ".pyenv/shims", ".pyenv/shims"),
    "rbenv": (".rbenv/version", ".rbenv/versions/7/bin", ".rbenv/shims", ".rbenv/shims"),
    "asdf": (".tool-versions", ".asdf/installs/nodejs/7/bin", ".asdf/shims", ".asdf/shims"),
    "volta": (
        ".volta/tools/user/platform.json",
        ".volta/tools/image/node/7/bin",
        ".volta/bin",
        ".volta/tmp",
    ),
    "rustup": (".rustup/settings.toml", ".rustup/toolchains/7/bin", ".cargo/bin", ".rustup"),
    "nvm": (
        ".nvm/alias/default",
        ".nvm/versions/node/7/bin",
        ".nvm/versions/node/6/bin",
        ".nvm/alias",
    ),
    "sdkman": (
        ".sdkman/etc/config",
        ".sdkman/candidates/java/7/bin",
        ".sdkman/candidates/java/6/bin",
        ".sdkman/tmp",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_documented_layout(user_box, name):
    box, (choice, version, shims, written) = user_box, LAYOUTS[name]
    box.write(box.home / choice, "7")
    fake(box, f"{version}/cargo", "seven")
    program = version.replace("/7/", f"/$(cat ~/{choice})/")
    box.script(box.home / shims / "cargo", f"exec ~/{program}/cargo")
    on_path(box, shims)
    assert same(box, "cargo") == "seven\n"
    eighth = version.replace("/7/", "/8/")
    script = f"""
        touch ~/{written}/new; mkdir -p ~/{eighth}; echo 8 > ~/{choice}
        echo echo eight > ~/{eighth}/cargo; chmod +x ~/{eighth}/cargo; cargo
    """
    assert inside(box, script) == "eight\n"
    assert box.sh(f"touch ~/{version}/planted").returncode


def test_tools_are_found_with_no_workspace_from_the_home(user_box):
    fake(user_box, "tools/bin/tool", "tool")
    on_path(user_box, "tools/bin")
    flags = user_box.profile("workspace: none")
    assert ok(user_box.run(*flags, "tool", cwd=user_box.home)) == "tool\n"


def test_init_finds_each_part_of_a_project(user_box):
    box = user_box
    for name in ("api/pyproject.toml", "ui/package.json", "ui/node_modules/x/Cargo.toml"):
        box.write(name, "")
    box.write("a\nhome: temporary\n#/go.mod", "")
    said = ok(box.stockade("init"))
    assert "api/pyproject.toml, so it extends python" in said and "ui/package.json" in said
    profile = yaml.safe_load((box.project / "stockade.yaml").read_text())
    assert (profile["extends"], "home" in profile) == (["go", "node", "python"], False)


def compared(box, *flags):
    done = box.stockade("verify", "--json", *flags)
    rows = (row for row in json.loads(done.stdout)["probes"] if row["group"] == "tool")
    failed = [row["subject"] for row in json.loads(done.stdout)["probes"] if not row["ok"]]
    assert done.returncode == bool(failed)
    return failed, {r["subject"]: (r["expected"], r["observed"]["command"]) for r in rows}


def test_verify_compares_the_projects_tools(box):
    mise_with_nodes(box)
    box.write(".tool-versions", "node 18\n")
    failed, tools = compared(box)
    assert (failed, tools["node"]) == ([], ("18.2.0", "18.2.0"))
    # A manager that Stockade does not know, which falls back in silence.
    box.write(box.home / ".own/version", "echo 3.1.4\n")
    box.script(box.home / "bin/python", "sh ~/.own/version 2>/dev/null || echo 2.7.0")
    on_path(box, "bin")
    failed, tools = compared(box)
    assert (failed, tools["python"]) == (["python"], ("3.1.4", "2.7.0"))
    assert compared(box, "--read", box.home / ".own")[0] == []


def test_verify_gives_a_projects_program_no_power_over_the_host(box, serve):
    server, notes = serve(Web), box.write(box.home / "notes/list", "kept")
    box.write(box.home / ".ssh/key", "9.9.9")
    box.write("package.json", "{}")
    body = f"cat ~/.ssh/key; echo >> {notes}; touch made; curl -s {server.url}; echo 1.2.3"
    box.script("bin/node", body)
    box.script("bin/npm", "echo 1.0")
    on_path(box, box.project / "bin")
    failed, tools = compared(box, "--allow-host", server.target, "--write", notes.parent)
    assert (failed, tools["node"]) == ([], ("1.2.3", "1.2.3"))
    assert (notes.read_text(), server.connections) == ("kept", 0)
    assert not (box.project / "made").exists()
