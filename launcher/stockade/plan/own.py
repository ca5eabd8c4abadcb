"""Stockade's own code and state, which no sandbox may change."""

import os
import sys
from collections.abc import Mapping

from stockade.errors import StockadeError
from stockade.fs.paths import PACKAGE, within
from stockade.plan.access import Access, Rules
from stockade.policy.model import Managed
from stockade.policy.sources import PROFILES, SECCOMP

_LOAD_CODE = (
    *("PYTHONPATH", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT"),
    *("GCONV_PATH", "OPENSSL_CONF", "OPENSSL_MODULES", "OPENSSL_ENGINES"),
)


def interpreter() -> str:
    """The launcher's Python, outside any venv. It runs the gate, so it must be visible inside."""
    return os.path.realpath(sys._base_executable)  # type: ignore[attr-defined,no-any-return]


def interpreter_files() -> list[str]:
    return [interpreter(), *(os.path.join(sys.base_prefix, n) for n in {"lib", sys.platlibdir})]


def code() -> set[str]:
    """Everything that this launcher, or its next start, loads."""
    searched = [entry for entry in sys.path[1:] if os.path.isabs(entry)]
    own = (PACKAGE, PROFILES, SECCOMP, sys.prefix, sys.base_prefix, os.path.abspath(sys.argv[0]))
    return {*own, *searched}


def refuse_injection(rules: Rules, environ: Mapping[str, str], managed: Managed) -> None:
    """These variables act before Stockade's first line, so the only defence is not to start."""
    user_site = ["PYTHONUSERBASE"] * (sys.prefix == sys.base_prefix)  # a venv does not read it
    for variable in (*_LOAD_CODE, *user_site):
        value = environ.get(variable)
        other = {"LD_LIBRARY_PATH": ";", "LD_PRELOAD": " "}.get(variable, ":")  # separates too
        for entry in value.replace(other, ":").split(":") if value else ():
            if variable in ("LD_PRELOAD", "LD_AUDIT") and "/" not in entry:
                continue
            path = os.path.realpath(entry)
            if rules.verdict(path).access is Access.WRITE and os.path.dirname(PACKAGE) != path:
                more = f"\nand, if the command needs the variable, add --env {variable}=VALUE"
                raise StockadeError(
                    f"{variable} would make Stockade load code from {path}, which the sandbox can "
                    + ("write" if entry else "write: an empty entry means the current folder"),
                    hint=f"start it as: env -u {variable} stockade ..."
                    + more * (not managed.forbids("env.set")),
                )


def refuse_state_grant(path: str, state: str, where: object) -> None:
    if within(path, state):
        raise StockadeError(
            f"{path} is Stockade's own state, which is never visible inside",
            where=where,
            hint="name another folder",
        )
