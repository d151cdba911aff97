"""`train.Checkpoint`: named objects that are saved and restored together."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from cutape._backends.cpu.backend import CPU
from cutape._checkpoint import folder, objects, randomness, storage
from cutape._checkpoint.restoring import Restoration, RestoreStatus
from cutape._checkpoint.saving import collect
from cutape._checkpoint.storage import PathLike
from cutape._core import nest, replicas
from cutape._core.dispatch import using
from cutape._module import Module
from cutape._ops.variable import Variable
from cutape._untraceable import refuse_to_trace

_COUNTER = "save_counter"


class Checkpoint(Module):
    """Saves the variables of some objects, and the global random state, in a safetensors file.

    Each keyword becomes an attribute. It may be a variable, a module, a layer, an optimizer, a
    metric, a dataset's iterator, or lists and dicts of them. The members of `root` are saved as if
    they were the checkpoint's own.
    """

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        given = kwargs if root is None else {"root": root, **kwargs}
        for name, value in given.items():
            is_empty = nest.is_nested(value) and not len(value)
            if not is_empty and not any(objects.members(name, value)):
                raise ValueError(
                    f"Checkpoint: {name} is a {type(value).__name__} without variables, which "
                    "cannot be saved. Put a number in a Variable, and save a dataset's iterator."
                )
        vars(self).update(given)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"This Checkpoint has no {name!r}. It has {list(vars(self))}.")

    def _checkpoint_children(self) -> dict[str, object]:
        return {"" if name == "root" else name: value for name, value in vars(self).items()}

    @property
    def save_counter(self) -> Variable:
        """The number of saves so far, which numbers the files."""
        if _COUNTER not in vars(self):
            with using(CPU, ()):
                vars(self)[_COUNTER] = Variable(np.int64(0), trainable=False, name=_COUNTER)
        counter: Variable = vars(self)[_COUNTER]
        return counter

    def write(self, file_prefix: PathLike) -> str:
        """Write ``file_prefix.safetensors``, unnumbered and unlisted, and return the prefix."""
        prefix = os.fspath(file_prefix)
        contents = collect(self)
        contents.random = randomness.snapshot()
        storage.write(Path(prefix + storage.SUFFIX), contents)
        return prefix

    def _write_counted(self, prefix: str, number: int | None = None) -> str:
        refuse_to_trace("it saves a checkpoint")
        count = int(self.save_counter)
        self.save_counter.assign(count + 1)
        try:
            return self.write(f"{prefix}-{count + 1 if number is None else number}")
        except BaseException:
            self.save_counter.assign(count)
            raise

    def save(self, file_prefix: PathLike) -> str:
        """Write ``file_prefix-N.safetensors``, its folder's latest. Return ``file_prefix-N``."""
        path = self._write_counted(os.fspath(file_prefix))
        folder.record(Path(path).parent, [os.path.split(path)[1]])
        return path

    def restore(
        self, save_path: PathLike | None, *, allow_missing: bool = False, random_state: bool = True
    ) -> RestoreStatus:
        """Load what `save` or `write` wrote. With None, as at the start of a run, do nothing.

        Layers and optimizers that are not built yet get their values when they are. If an object
        has a variable that the file lacks, that is an error, unless `allow_missing` is set.
        With ``random_state=False`` the global random state stays as it is.
        """
        if save_path is None:
            return RestoreStatus(None)
        refuse_to_trace("it restores a checkpoint")
        path = storage.locate(save_path)
        # Without a shared folder, the other replicas would find no file and quietly start afresh.
        replicas.world.meet(f"restoring {path.name}")
        contents = storage.read(path)
        if _COUNTER in contents.values:
            _ = self.save_counter
        saved = {
            key.split("/")[0] for key in (*contents.values, *contents.aliases, *contents.unbuilt)
        }
        own = {key.split("/")[0] for key, _ in objects.children("", self)} - {_COUNTER}
        if own and not saved & own and "" not in own and not allow_missing:
            raise ValueError(
                f"{path} does not fit: it has {sorted(saved - {_COUNTER})}, but this Checkpoint "
                f"has {sorted(own)}. No variable was changed."
            )
        absent = own - saved  # whole objects, which a program may well have gained since

        def may_lack(key: str) -> bool:
            return allow_missing or key.split("/")[0] in absent or key.endswith(_COUNTER)

        restoration = Restoration(path, contents, may_lack=may_lack)
        restoration.apply(self)
        restoration.lacking.discard(_COUNTER)
        if random_state and contents.random is not None:
            randomness.restore(contents.random)
        return RestoreStatus(restoration)

    read = restore
