"""A hand-off's JSON Schema. It refers to nothing outside its own file, so nothing is fetched."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jsonschema
import referencing
import referencing.exceptions

from stockade.errors import StockadeError
from stockade.graph.check import closed, patterns
from stockade.policy.model import Origin
from stockade.state.folder import digest

Path = tuple[str | int, ...]

MAX_DEPTH = 32
MAX_VALUES = 5000  # a part that `$ref` names is checked again, and so counts again
MAX_PATTERNS = 4096  # characters, in all its different patterns

_DRAFTS = {
    "json-schema.org/draft/2020-12/schema": jsonschema.Draft202012Validator,
    "json-schema.org/draft/2019-09/schema": jsonschema.Draft201909Validator,
    "json-schema.org/draft-07/schema": jsonschema.Draft7Validator,
}
# These change what a reference or a keyword means part of the way through a schema.
_SHIFTING = ("$schema", "$id", "$dynamicRef", "$recursiveRef")
_SEPARATORS = re.compile(r"[\s,:]*")


class Schema:
    """A checked schema, and whether it admits free text."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        self.digest = digest(data)
        self._text = data.decode(json.detect_encoding(data), errors="replace")
        self._values = 0
        self._patterns: set[str] = set()
        try:
            self._load(json.loads(self._text))
        except json.JSONDecodeError as error:
            hint = "JSON takes double quotes, no comments and no comma before a closing bracket"
            where = Origin(path, error.lineno)
            raise StockadeError(f"not valid JSON: {error.msg}", where=where, hint=hint) from None
        except (RecursionError, ValueError):
            raise self._error((), "too deeply nested, or too large", "simplify it") from None

    def _load(self, root: Any) -> None:
        draft: Any = jsonschema.Draft202012Validator
        if isinstance(root, dict):
            root.pop("$id", None)
            if "$schema" in root:
                draft = _DRAFTS.get(re.sub(r"^https?://|#$", "", str(root.pop("$schema"))))
        if not draft:
            hint = "use draft 2020-12, 2019-09 or 7, or remove $schema"
            raise self._error(("$schema",), "this draft of JSON Schema is not supported", hint)
        self._check(draft, root, ())
        resource = referencing.Specification.OPAQUE.create_resource(root)
        registry: Any = referencing.Registry()
        resolver = registry.resolver_with_root(resource)
        targets: dict[str, Any] = {}
        for at, text in _values(root, ()):
            if not isinstance(text, str):
                continue
            if at[-1] in _SHIFTING:
                raise self._error(at, f"{at[-1]} is not supported here", "use $defs and $ref")
            if at[-1] == "$ref" and text not in targets:
                try:
                    targets[text] = resolver.lookup(text).contents
                except (referencing.exceptions.Unresolvable, TypeError, ValueError):
                    hint = 'refer to a part of this file, as in "#/$defs/NAME"'
                    raise self._error(at, f"'{text}' leads nowhere", hint) from None
                self._check(draft, targets[text], at)  # it may lie where no keyword leads
        prefixes = "prefixItems" in draft.VALIDATORS  # otherwise nothing has checked what it holds
        self.free_text, self._letters = closed.judge(root, targets.__getitem__, prefixes=prefixes)
        extended = jsonschema.validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]
        self._validator = extended(root, registry=registry)

    def _check(self, draft: Any, schema: Any, reference: Path) -> None:
        for at, _ in _values(schema, ()):
            self._values += 1
            if len(at) > MAX_DEPTH:
                message = f"nested too deeply: {MAX_DEPTH} levels is the most"
                raise self._error(reference or at, message, "move parts of it to $defs")
            if self._values > MAX_VALUES:
                message = f"more than {MAX_VALUES} values, with those that $ref names counted again"
                raise self._error(reference or at, message, "simplify it")
        formats = jsonschema.FormatChecker(())
        formats.checks("regex", (re.error, OverflowError))(self._compiles)
        try:
            draft.check_schema(schema, format_checker=formats)
        except jsonschema.SchemaError as error:
            found = jsonschema.exceptions.best_match(error.context) or error
            at = reference or tuple(found.absolute_path)
            hint = f"correct {found.json_path}"
            raise self._error(at, f"not a valid schema: {found.message[:200]}", hint) from None

    def _compiles(self, text: object) -> bool:
        if isinstance(text, str) and text not in self._patterns:
            if sum(map(len, self._patterns)) + len(text) > MAX_PATTERNS:
                message = f"its patterns have more than {MAX_PATTERNS} characters in all"
                raise self._error((), message, "use enum for a list of words")
            patterns.compiled(text)
            self._patterns.add(text)
        return True

    def _error(self, at: Path, message: str, hint: str) -> StockadeError:
        return StockadeError(message, where=Origin(self.path, _line(self._text, at)), hint=hint)

    def gathered(self, count: int) -> str:
        """Why so many results together admit free text. One stranger may have chosen them all."""
        if self.free_text or self._letters * count <= closed.MAX_LETTERS:
            return self.free_text
        return (
            f"its {count} results hold {self._letters * count} letters in all, and "
            f"{closed.MAX_LETTERS} is the most; use an enum, or a pattern of digits"
        )

    def fault(self, value: Any) -> str:
        """Why the value does not satisfy it, or nothing."""
        try:
            error = next(self._validator.iter_errors(value), None)
        except (ArithmeticError, TypeError, re.error) as failure:  # jsonschema's, on odd schemas
            return f"it cannot be checked: {failure}"
        return f"{error.json_path[:100]}: {error.message[:200]}" if error else ""


def _pattern(_: object, pattern: str, value: Any, __: object) -> Iterator[Exception]:
    if isinstance(value, str) and not patterns.compiled(pattern).search(value):
        yield jsonschema.ValidationError(f"{value[:80]!r} does not match {pattern}")


def _values(value: Any, at: Path) -> Iterator[tuple[Path, Any]]:
    yield at, value
    if isinstance(value, dict | list):
        parts: Iterable[Any] = value.items() if isinstance(value, dict) else enumerate(value)
        for key, part in parts:
            yield from _values(part, (*at, key))


def _line(text: str, at: Path) -> int:
    """The line of the value at a path, in text that is valid JSON."""

    def skip(position: int) -> int:
        return _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]

    def step(position: int) -> tuple[Any, int]:
        value, end = json.JSONDecoder().raw_decode(text, position)
        return value, skip(end)

    position = skip(0)
    for wanted in at:
        opening, position, index = text[position], skip(position + 1), 0
        while opening in "{[" and text[position] not in "}]":
            key, position = step(position) if opening == "{" else (index, position)
            if key == wanted:
                break
            position, index = step(position)[1], index + 1
        else:
            break  # a repeated key has led astray, and this is near enough
    return text.count("\n", 0, position) + 1
