"""What stands in for parts of the standard library, to start sooner, gives the same results."""

import copy
import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import stockade
from stockade import hashing, typed


class Ours(typed.NamedTuple):
    name: str
    count: int = 1
    more: tuple = ()

    @property
    def twice(self):
        return self.count * 2


class Theirs(typing.NamedTuple):
    name: str
    count: int = 1
    more: tuple = ()

    twice = Ours.twice


USES = (
    "kind('a')",
    "kind(count=3, name='a').twice",
    "kind('a', 2, (3,)).more",
    "kind('a')._replace(more=(1,))",
    "kind('a')._replace(other=1)",
    "kind('a')._asdict()",
    "kind._make('abc')",
    "kind._fields, kind._field_defaults, kind.__match_args__, typing.get_type_hints(kind)",
    "kind()",
    "kind('a', other=1)",
    "kind(1, 2, 3, 4)",
    "setattr(kind('a'), 'name', 'b')",
    "setattr(kind('a'), 'other', 'b')",
    "hash(kind('a')), kind('a') == ('a', 1, ())",
    "pickle.loads(pickle.dumps(kind('a', 2))), copy.deepcopy(kind('a', 2))",
)


@pytest.mark.parametrize("use", USES)
def test_a_record_behaves_as_a_named_tuple(use):
    def outcome(kind):
        names = {"kind": kind, "copy": copy, "pickle": pickle, "typing": typing}
        try:
            return repr(eval(use, names)).replace(kind.__name__, "")
        except (TypeError, ValueError):  # Python 3.13 changed which of them `_replace` raises
            return "a wrong argument"
        except AttributeError:
            return "no such attribute"

    assert outcome(Ours) == outcome(Theirs)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
@pytest.mark.parametrize("size", [0, 100, 1 << 20])
def test_a_digest_is_hashlibs(algorithm, size, monkeypatch):
    data = os.urandom(size)
    monkeypatch.delitem(sys.modules, "hashlib")
    assert hashing.digest(data, algorithm) == hashlib.new(algorithm, data).digest()


def test_cached_code_is_used_until_its_source_changes(tmp_path):
    real, top = Path(stockade.__file__).parent, tmp_path / "stockade"
    (top / "cli").mkdir(parents=True)
    shutil.copy(real / "cli/modules.py", top / "cli")
    for name in ("__init__.py", "cli/__init__.py"):
        (top / name).touch()
    program = (
        "import sys; sys.path[:0] = ['.']; from stockade.cli import modules; modules.install();"
        "from stockade import probe; print(probe.value, type(probe.__loader__).__name__)"
    )

    def load():
        return subprocess.check_output([sys.executable, "-IS", "-c", program], cwd=tmp_path).split()

    (probe := top / "probe.py").write_text("value = 1")
    assert [load(), load()] == [[b"1", b"SourceFileLoader"], [b"1", b"_Loader"]]
    probe.write_text("value = 2")
    os.utime(probe, (1000, 1000))
    assert load() == [b"2", b"SourceFileLoader"]
    probe.write_text("value = 33")
    os.utime(probe, (1000, 1000))
    assert load() == [b"33", b"SourceFileLoader"]
