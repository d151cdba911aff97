"""Matches a file's values with variables: those that exist now, and those that are made later."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from cutape._checkpoint import randomness
from cutape._checkpoint.objects import Filter, is_keras, is_unbuilt, is_under, walk
from cutape._checkpoint.storage import Contents
from cutape._core.dispatch import using
from cutape._core.executor import Array
from cutape._module import Module
from cutape._ops.variable import Variable

_HOOKS = "_on_built", "_on_assign"


def _listed(keys: Collection[str]) -> str:
    shown = sorted(keys)[:5]
    return ", ".join(shown) + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")


class Restoration:
    """One file on its way into some objects. Each step checks all that it will assign, first.

    `may_lack` says which keys a variable may have that are not in the file. With `is_exact`, a
    value that no variable will take is an error too.
    """

    def __init__(
        self,
        path: Path,
        contents: Contents,
        enters: Filter = lambda _: True,
        may_lack: Callable[[str], bool] = lambda _: False,
        is_exact: bool = False,
    ) -> None:
        self.path, self.contents = path, contents
        self._enters, self._may_lack, self._is_exact = enters, may_lack, is_exact
        self.left = contents.values  # values leave as they are assigned, which frees them
        self.lacking: set[str] = set()  # keys of variables that got no value
        self._restored: set[int] = set()
        self._saved = set(contents.values)
        self._waiting: set[str] = set()  # keys of unbuilt objects

    def apply(self, root: Any, key: str = "", is_later: bool = False) -> None:
        found = list(walk(root, key, self._enters, self.contents.aliases))
        variables = [
            (key, x) for key, x in found if isinstance(x, Variable) and x._id not in self._restored
        ]
        matches = [(key, x) for key, x in variables if key in self.left]
        matched = {x._id for _, x in matches}
        lacking = {key for key, x in variables if x._id not in matched} - self._saved
        newer = {k for k in lacking if any(is_under(k, x) for x in self.contents.unbuilt)}
        if is_later:  # they are as fresh as they would have been in the run that was saved
            lacking -= newer
        waiting = {k for k in self._waiting if not is_under(k, key)}
        waiting |= {key for key, x in found if is_unbuilt(x)}
        self._check_fit(matches)
        if not is_later or is_keras(root):  # a plain module gets its variables one at a time
            missing = (
                lacking if self._is_exact else {k for k in lacking - newer if not self._may_lack(k)}
            )
            self._check_complete(missing, self._spare(waiting) - {key for key, _ in matches})
        for key, variable in matches:
            with using(variable._value._owner, ()):
                variable.assign(self.left[key])
        for key, _ in matches:
            self.left.pop(key, None)
        self._restored |= matched
        self.lacking |= lacking
        self._waiting = waiting
        for key, value in reversed(found):  # so that an object's shortest key has the last word
            if isinstance(value, Module):
                self._watch(key, value)

    def _spare(self, waiting: set[str]) -> set[str]:
        return {k for k in self.left if not any(is_under(k, parent) for parent in waiting)}

    def unclaimed(self) -> set[str]:
        """The keys of the values that no variable took, and no unbuilt object waits for."""
        return self._spare(self._waiting)

    def _check_fit(self, matches: list[tuple[str, Variable]]) -> None:
        for key, variable in matches:
            value, now = self.left[key], variable._value
            if value.shape != now._shape or value.dtype != now.dtype._numpy:
                raise ValueError(
                    f"{self.path} does not fit: it has {key} as {value.dtype.name} of shape "
                    f"{value.shape}, but the variable {variable.name} is {now.dtype.name} of shape "
                    f"{now._shape}. No variable was changed."
                )

    def _check_complete(self, missing: set[str], spare: set[str]) -> None:
        if missing:
            advice = "" if self._is_exact else " To restore the rest, pass allow_missing=True."
            raise ValueError(
                f"{self.path} does not fit: it has no value for {_listed(missing)}. "
                f"No variable was changed.{advice}"
            )
        if spare and self._is_exact:
            raise ValueError(
                f"{self.path} does not fit: the model has no variable for {_listed(spare)}. "
                "No variable was changed."
            )

    def _watch(self, key: str, module: Module) -> None:
        """Ask to be called when this object may have new variables. An earlier file is dropped."""
        own = vars(module)
        if isinstance(own.get("build"), _Builder):
            del own["build"]
        for hook in _HOOKS:
            own.pop(hook, None)
        is_awaited = any(is_under(k, key) for k in self.left)
        if is_keras(module) and is_unbuilt(module):
            own["_on_built"] = _Waiter(self, key, module)
            if is_awaited:
                own["build"] = _Builder(module.build, key)  # type: ignore[attr-defined]
        elif is_awaited and not is_keras(module):
            own["_on_assign"] = _Waiter(self, key, module)


class _Waiter:
    """What an object calls once it is built, or has a new attribute."""

    def __init__(self, restoration: Restoration, key: str, module: Any) -> None:
        self._restoration, self._key, self._module = restoration, key, module

    def __call__(self) -> None:
        try:
            self._restoration.apply(self._module, self._key, is_later=True)
        except ValueError:
            if is_keras(self._module):  # or else a second call would go on with fresh weights
                self._module.built = False
            raise

    def values(self) -> dict[str, Array]:
        left, key = self._restoration.left, self._key
        return {k[len(key) :].lstrip("/"): x for k, x in left.items() if is_under(k, key)}


def awaited_by(module: Module) -> dict[str, Array]:
    """The values that an object has yet to take from a file, by the rest of their keys."""
    waiters = [vars(module)[hook] for hook in _HOOKS if hook in vars(module)]
    return waiters[0].values() if waiters else {}


class _Builder:
    """A `build` whose initial values are about to be replaced.

    The run that was saved drew them long ago, so drawing them again must not move the stream.
    """

    def __init__(self, build: Callable[..., None], key: str) -> None:
        self._build, self._key = build, key
        functools.update_wrapper(self, build)  # layers read the names of its parameters

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with randomness.undisturbed(self._key):
            self._build(*args, **kwargs)


class RestoreStatus:
    """What `Checkpoint.restore` returns. When dropped, it warns of what did not match."""

    def __init__(self, restoration: Restoration | None) -> None:
        self._restoration = restoration
        self._is_quiet = restoration is None

    def _checked(self) -> Restoration:
        self._is_quiet = True
        if self._restoration is None:
            raise AssertionError("Nothing was restored: the checkpoint's path was None.")
        return self._restoration

    def expect_partial(self) -> RestoreStatus:
        """Say that the file and the objects are meant to differ, which silences the warning."""
        self._is_quiet = True
        return self

    def assert_existing_objects_matched(self) -> RestoreStatus:
        """Raise AssertionError unless every variable so far got a value."""
        done = self._checked()
        if done.lacking:
            raise AssertionError(f"{done.path} has no value for {_listed(done.lacking)}.")
        return self

    def assert_consumed(self) -> RestoreStatus:
        """Raise AssertionError unless, besides, every value in the file went to a variable."""
        done = self.assert_existing_objects_matched()._checked()
        if done.left:
            raise AssertionError(f"No variable took {_listed(done.left)} from {done.path}.")
        return self

    def __del__(self) -> None:
        if self._is_quiet or (done := self._restoration) is None:
            return
        kinds = {"it has no value for": done.lacking, "nothing took": done.unclaimed()}
        problems = [f"{what} {_listed(keys)}" for what, keys in kinds.items() if keys]
        if problems:
            warnings.warn(
                f"{done.path} was restored in part: {', and '.join(problems)}. If that is meant, "
                "call expect_partial() on the result of restore.",
                stacklevel=2,
            )
