"""Light stand-ins for the names of `typing`. A type checker sees the real ones.

Importing `typing`, and making a hundred classes with its NamedTuple, takes a tenth of a start.
"""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import IO, Any, AnyStr, Generic, NamedTuple, NoReturn, Protocol, Self, TypeVar, cast
else:
    from collections import _tuplegetter
    from functools import cache
    from types import FunctionType

    class Any:
        """Stands for each type that only a type checker looks at."""

        def __class_getitem__(cls, _):
            return cls

    IO = AnyStr = Generic = NoReturn = Protocol = Self = Any

    def TypeVar(*_, **__):
        return Any

    def cast(_, value):
        return value

    class _Record(tuple):
        __slots__ = ()

        @classmethod
        def _make(cls, values):
            return cls(*values)

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, /, **changes):
            changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise ValueError(f"unexpected field names: {list(changes)}")
            return changed

        def __repr__(self):
            fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
            return f"{type(self).__name__}({fields})"

        def __getnewargs__(self):
            return tuple(self)

    @cache
    def _constructor(size):
        """Compiling is most of the cost, so all records of one size share the code."""
        names = "".join(f"_{number}, " for number in range(size))
        return eval(f"lambda _class, {names}: _new(_class, ({names}))").__code__

    _new = tuple.__new__

    class _Maker(type):
        def __new__(cls, name, bases, body):
            record = type(name, (_Record,), body | {"__slots__": ()})
            record._fields = record.__match_args__ = fields = tuple(record.__annotations__)
            record._field_defaults = defaults = {f: body[f] for f in fields if f in body}
            code = _constructor(len(fields)).replace(co_varnames=("_class", *fields))
            record.__new__ = FunctionType(code, globals(), "__new__", (*defaults.values(),))
            record.__new__.__qualname__ = name  # for the message about a wrong argument
            for number, field in enumerate(fields):
                setattr(record, field, _tuplegetter(number, None))
            return record

    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})

__all__ = [
    "IO",
    "TYPE_CHECKING",
    "Any",
    "AnyStr",
    "Generic",
    "NamedTuple",
    "NoReturn",
    "Protocol",
    "Self",
    "TypeVar",
    "cast",
]
