"""In a guest, in this order. It ends with the package of this checkout installed."""

import json
import shutil
from pathlib import Path

from machines.person import HOME, SYSTEMD, types

PREFIX = Path("/usr/lib/stockade")


def test_the_first_release_installs_with_no_compiler():
    assert not any(map(shutil.which, ("cc", "gcc", "pip")))
    types("sudo dpkg -i /mnt/old/*.deb")
    types("echo 'env: {set: {A: b}}' > stockade.yaml; stockade trust")
    types("stockade run --review -c 'echo kept > ~/file; echo held > file'")


def test_an_upgrade_keeps_the_home_the_trust_and_a_held_change():
    before = types("stockade --version")
    types("sudo dpkg -i /mnt/new/*.deb")
    assert types("stockade --version") != before
    types("stockade apply")
    assert types("stockade run -q -c 'echo $A; cat ~/file'") == "b\nkept\n"
    assert len(json.loads(types("stockade runs --json"))) == 2
    types("rm stockade.yaml")
    assert (HOME / "project/file").read_text() == "held\n"


def test_removal_leaves_only_the_users_state():
    assert "warning" not in types("sudo dpkg -r stockade")
    assert not PREFIX.exists() and not shutil.which("stockade")
    assert list(HOME.glob(".local/state/stockade/homes/project/*/home/file"))


def test_installed_afresh_it_is_roots():
    # Where the packages were only unpacked, dpkg does not know that they are there.
    types(f"sudo dpkg -i {'' if SYSTEMD else '--force-depends'} /mnt/new/*.deb")
    assert types(f"find {PREFIX} ! -type l '(' ! -user root -o -perm /022 ')'") == ""
    assert list(PREFIX.glob("lib/site/stockade/run/__pycache__/session.*"))


def test_it_has_manuals_and_completions():
    assert "--allow-host" in types("man stockade-run | tr -s ' '")
    complete = "COMP_WORDS=(stockade doc) COMP_CWORD=1; _stockade_completion stockade"
    line = f". /usr/share/bash-completion/completions/stockade; {complete}; echo $COMPREPLY"
    assert types(line) == "doctor\n"
