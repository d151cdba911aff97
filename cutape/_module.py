"""`Module`: an object whose variables can be listed."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cutape._core import nest
from cutape._ops.variable import Variable, name_scope


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _leaves(value: Any, seen: set[int]) -> Iterator[Any]:
    """Like `nest.flatten`, for containers that may hold themselves or keys that do not sort."""
    if not nest.is_nested(value):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        try:
            items = nest.children(value)
        except TypeError:
            assert isinstance(value, Mapping)
            items = list(value.values())
        for item in items:
            yield from _leaves(item, seen)


class Module:
    """A base class that finds the variables and modules in its attributes, even in containers."""

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not name.isidentifier():
            raise ValueError(f"Module: the name {name!r} must be a valid Python identifier.")
        self._name = name

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if (waiting := vars(self).get("_on_assign")) is not None:  # a checkpoint, for new variables
            waiting()

    @property
    def name(self) -> str:
        return getattr(self, "_name", None) or snake_case(type(self).__name__)

    @property
    def name_scope(self) -> contextlib.AbstractContextManager[str]:
        """A block in which new variables are named after this module."""
        return name_scope(self.name)

    def _walk(self, seen: set[int]) -> Iterator[Variable | Module]:
        """This module's own members by attribute name, and then each submodule's."""
        members = []
        for leaf in _leaves(vars(self), seen):
            if isinstance(leaf, (Variable, Module)) and id(leaf) not in seen:
                seen.add(id(leaf))
                members.append(leaf)
        yield from members
        for member in members:
            if isinstance(member, Module):
                yield from member._walk(seen)

    @property
    def variables(self) -> Any:
        """Every variable of this module and its submodules, once each."""
        return tuple(x for x in self._walk({id(self)}) if isinstance(x, Variable))

    @property
    def trainable_variables(self) -> Any:
        return tuple(x for x in self.variables if x.trainable)

    @property
    def non_trainable_variables(self) -> Any:
        return tuple(x for x in self.variables if not x.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """Every module inside this one, at any depth."""
        return tuple(x for x in self._walk({id(self)}) if isinstance(x, Module))
