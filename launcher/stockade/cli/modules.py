"""Finds Stockade's own modules in half the time that Python's general search takes.

It reads the same cached code, after the same test that this is not stale. Whatever is not so
plain is left to Python.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader
from types import ModuleType

_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_CACHED = f".{sys.implementation.cache_tag}.pyc"
_MAX_BYTES = 1 << 16


class _Loader(SourceFileLoader):
    code = b""

    def exec_module(self, module: ModuleType) -> None:
        code, self.code = marshal.loads(self.code), b""
        if code.co_filename != self.path:  # it has been moved, which Python puts right
            return super().exec_module(module)
        return exec(code, module.__dict__)


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith("stockade."):
            return None
        stem = f"{_PACKAGES}/{name.replace('.', '/')}"
        if spec := _cached(name, stem):
            return spec
        if spec := _cached(name, f"{stem}/__init__"):
            spec.submodule_search_locations = [stem]
        return spec


def _cached(name: str, stem: str) -> ModuleSpec | None:
    folder, _, base = stem.rpartition("/")
    try:
        source = os.stat(path := f"{stem}.py")
        descriptor = os.open(cached := f"{folder}/__pycache__/{base}{_CACHED}", os.O_RDONLY)
    except OSError:
        return None
    data = os.read(descriptor, _MAX_BYTES)
    os.close(descriptor)
    stamp = (source.st_size << 32 | int(source.st_mtime) & 0xFFFFFFFF).to_bytes(8, "little")
    if len(data) == _MAX_BYTES or not data.startswith(MAGIC_NUMBER + bytes(4) + stamp):
        return None
    loader = _Loader(name, path)
    loader.code = data[16:]
    spec = ModuleSpec(name, loader, origin=path)
    spec.has_location, spec.cached = True, cached
    return spec


def install() -> None:
    if not (sys.flags.optimize or sys.pycache_prefix):  # each has its code in other files
        sys.meta_path.insert(0, _Finder)
