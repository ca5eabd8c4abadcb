"""Regular expressions and modules that are loaded on first use, since a start needs few of them."""

import re

from stockade.typed import AnyStr, cast


class _Expression:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, found := getattr(re.compile(self.pattern, self._flags), name))
        return found


class Module:
    """Stands for a module of the standard library. A type checker must see the real import."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> object:
        setattr(self, name, found := getattr(__import__(self.__name__), name))
        return found


def expression(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """It has a compiled pattern's methods, but cannot be passed to the functions of `re`."""
    return cast("re.Pattern[AnyStr]", _Expression(pattern, flags))
