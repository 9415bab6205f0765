"""Decorators that complete a docstring in numpydoc's format, from the signature and the glossary.

A name that the glossary lacks is a `KeyError` at import. Under `python -OO` there is nothing to complete.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from . import distributions, glossary, porting, survival

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


class Entry(NamedTuple):
    name: str
    type: str
    text: str  # indented lines of Markdown
    default: str = ""


_ENTRY = re.compile(r"^(\w+) : (.+)((?:\n    .+)+)", re.MULTILINE)
_LINK = re.compile(r"\[([^]]+)\]\(([\w-]+\.md)[^)]*\)")
_ENTRIES: dict[str, dict[str, Entry]] = {}
for _part in (glossary, distributions, porting, survival):
    for _scope, _text in _part.GLOSSARY.items():
        _ENTRIES.setdefault(_scope, {}).update({m[1]: Entry(*m.groups()) for m in _ENTRY.finditer(_text)})


def _entries_for(owner: Callable[..., Any]) -> dict[str, Entry]:
    """Those of every scope that covers `owner`. The narrowest scope's wins."""
    if isinstance(owner, type):
        scopes = [kind.__name__ for kind in reversed(owner.__mro__)]
    else:
        scopes = [owner.__module__.split(".")[1], owner.__name__, owner.__qualname__]
    return {name: entry for scope in ["", *scopes] for name, entry in _ENTRIES.get(scope, {}).items()}


def parameters_of(owner: Callable[..., Any]) -> list[Entry]:
    entries = _entries_for(owner)
    return [
        entries[name]._replace(default="" if p.default is p.empty else repr(p.default).replace("'", '"'))
        for name, p in inspect.signature(owner).parameters.items()
        if name not in ("self", "cls")
    ]


def attributes_of(kind: type) -> list[Entry]:
    """Those that a fit sets, whose names end with an underscore."""
    return [entry for name, entry in _entries_for(kind).items() if name.endswith("_")]


def _plain(text: str) -> str:
    return _LINK.sub(r"\1 (docs/\2)", text)


def _section(title: str, lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return body and f"\n\n{title}\n{'-' * len(title)}\n{_plain(body)}"


def _listing(title: str, entries: list[Entry]) -> str:
    lines = (f"{e.name} : {e.type}{e.default and ', default='}{e.default}{e.text}" for e in entries)
    return _section(title, lines)


def documented(returns: str, meaning: str) -> Callable[[F], F]:
    """Adds Parameters and Returns to a function's summary. `returns` is the type of its result."""

    def complete(function: F) -> F:
        if function.__doc__:
            function.__doc__ = (
                inspect.cleandoc(function.__doc__)
                + _listing("Parameters", parameters_of(function))
                + _section("Returns", [returns, f"    {meaning}"])
            )
        return function

    return complete


documented_formula = documented("value", "The result: traced inside a custom loss, like the arguments.")


def documented_class(kind: C) -> C:
    """Adds Parameters and Attributes to a class's summary, and gives those that are properties their text."""
    if sys.flags.optimize < 2:  # a dataclass makes up a docstring even under -OO
        attributes = attributes_of(kind)
        kind.__doc__ = (
            inspect.cleandoc(kind.__doc__ or "")
            + _listing("Parameters", parameters_of(kind))
            + _listing("Attributes", attributes)
        )
        for entry in attributes:
            if isinstance(member := getattr(kind, entry.name, None), property):
                member.__doc__ = _plain(inspect.cleandoc(entry.text))
    return kind
