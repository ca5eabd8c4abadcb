"""What a Plan is: secret-free, made without side effects, and never rewritten."""

import os
import pickle
import re
from pathlib import Path

import stockade
from stockade.host.facts import HostFacts
from stockade.plan.build import build

SECRET = "made-up-5f3c9d-secret"
SOURCE = Path(stockade.__file__).parent


def test_it_holds_no_secret(load, places, state, tmp_path, monkeypatch):
    for name in ("KEY", "PASSED", "EXPANDED"):
        monkeypatch.setenv(name, f"{name}-{SECRET}")
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:{SECRET}@proxy.test")
    for name in ("token", "project/private", "project/.env"):
        (tmp_path / name).write_text(SECRET)
    policy = load(f"""
        network: {{allow: api.test}}
        filesystem: {{private: private}}
        env: {{pass: PASSED, set: {{SET: "${{EXPANDED}}"}}}}
        credentials:
          - {{name: KEY, hosts: api.test}}
          - {{name: OTHER, hosts: api.test, from: {{file: {tmp_path}/token}}}}
    """)
    plan = build(policy, HostFacts(places, state, os.environ, os.getuid()))
    assert SECRET.encode() not in pickle.dumps(plan)
    given = plan.environment.variables(os.environ)
    assert {name for name, value in given.items() if SECRET in value} == {"PASSED", "SET"}


def test_a_folder_that_must_exist_is_left_to_the_launch(load, places, state, tmp_path):
    places = places._replace(config=f"{places.workspace}/new/stockade")
    plan = build(load("version: 1"), HostFacts(places, state, {}, os.getuid()))
    assert os.listdir(places.workspace) == []
    assert plan.missing_folders == (places.config,)
    assert [mount.writable for mount in plan.mounts if mount.target == places.config] == [False]


def sources_with(expression):
    found = (path for path in SOURCE.rglob("*.py") if re.search(expression, path.read_text()))
    return {str(path.relative_to(SOURCE)) for path in found}


def test_one_place_makes_it_and_none_rewrites_it():
    assert sources_with(r"(?<![\w.])(?<!class )Plan\(") == {"plan/build.py"}
    assert sources_with(r"\b_?(plan|launch)\._replace\(") == set()


def test_one_place_starts_a_sandbox():
    assert sources_with(r"\blaunch\.sandbox\(|\bcommand\.execute\(") == {"run/session.py"}
    assert sources_with(r"\bBubblewrap\(") == {"run/launch.py"}
