"""Collects the values under an object."""

from __future__ import annotations

from typing import Any

from cutape._checkpoint.objects import Filter, is_unbuilt, joined, walk
from cutape._checkpoint.restoring import awaited_by
from cutape._checkpoint.storage import Contents
from cutape._ops.variable import Variable
from cutape._untraceable import refuse_to_trace


def collect(root: Any, enters: Filter = lambda _: True) -> Contents:
    refuse_to_trace("it saves a checkpoint")
    contents = Contents()
    first_keys: dict[int, str] = {}
    found = list(walk(root, "", enters, {}))
    for key, value in found:
        if (first := first_keys.setdefault(id(value), key)) != key:
            contents.aliases[key] = first
        elif isinstance(value, Variable):
            if key in contents.values:
                raise ValueError(f"Two variables have the key {key}. Rename one's attribute.")
            contents.values[key] = value._value._host()
        elif is_unbuilt(value):
            contents.unbuilt.append(key)
    # An object that was restored but not yet built would otherwise be saved as empty.
    for key, value in found:
        if first_keys[id(value)] == key and is_unbuilt(value):
            for rest, array in awaited_by(value).items():
                contents.values.setdefault(joined(key, rest), array)
    return contents
