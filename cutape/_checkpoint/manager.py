"""`train.CheckpointManager`: numbered saves, of which the last few are kept."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cutape._checkpoint import folder, storage
from cutape._checkpoint.checkpoint import Checkpoint
from cutape._checkpoint.storage import PathLike
from cutape._core import replicas
from cutape._untraceable import refuse_to_trace


class CheckpointManager:
    """Saves a checkpoint in a folder, and keeps the last `max_to_keep` files, or with None all.

    It carries on from the manager that last used the folder. With `checkpoint_interval`, `save`
    does nothing until the variable `step_counter` has grown by that much.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: PathLike,
        max_to_keep: int | None,
        *,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], object] | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep < 1:
            raise ValueError(
                f"CheckpointManager: max_to_keep must be positive or None, but got {max_to_keep}."
            )
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("CheckpointManager: checkpoint_interval needs a step_counter.")
        if Path(checkpoint_name).name != checkpoint_name:
            raise ValueError(
                f"CheckpointManager: checkpoint_name cannot hold a folder: {checkpoint_name!r}."
            )
        self.checkpoint, self.directory = checkpoint, os.fspath(directory)
        self._most, self._name, self._init_fn = max_to_keep, checkpoint_name, init_fn
        self._step_counter, self._interval = step_counter, checkpoint_interval
        self._last_step: int | None = None
        names = folder.recorded(Path(directory)) or folder.numbered(Path(directory))
        self._names = [name for name in names if self._is_own(name)]

    def _is_own(self, name: str) -> bool:
        """Those of another name, such as a second manager's, are never deleted."""
        return name.rpartition("-")[0] == self._name

    @property
    def checkpoints(self) -> list[str]:
        """The paths that are kept, oldest first."""
        return [folder.path_in(self.directory, name) for name in self._names]

    @property
    def latest_checkpoint(self) -> str | None:
        """The path of the last save, or None."""
        return self.checkpoints[-1] if self._names else folder.latest_checkpoint(self.directory)

    def save(self, checkpoint_number: Any = None, check_interval: bool = True) -> str | None:
        """Save, delete the files that are now too old, and return the new one's path."""
        refuse_to_trace("it saves a checkpoint")
        step = None if self._interval is None else int(self._step_counter)
        if step is not None and self._last_step is not None:
            least = self._interval if check_interval else 1
            if 0 <= step - self._last_step < (least or 1):
                return None
        directory, is_writer = Path(self.directory), replicas.world.rank == 0
        if is_writer:
            storage.remove_leftovers(directory, f"{glob.escape(self._name)}-*")
        number = None if checkpoint_number is None else int(checkpoint_number)
        if number is not None and number < 0:
            raise ValueError(f"save: checkpoint_number cannot be negative, but is {number}.")
        path = self.checkpoint._write_counted(folder.path_in(self.directory, self._name), number)
        newest = Path(path).name
        names = [*(name for name in self._names if name != newest), newest]
        kept = names[-self._most :] if self._most else names
        others = [name for name in folder.recorded(directory) or () if not self._is_own(name)]
        folder.record(directory, others + kept)  # first, so that it never names a deleted file
        self._names, self._last_step = kept, step
        for name in names[: -len(kept)] if is_writer else ():
            (directory / f"{name}{storage.SUFFIX}").unlink(missing_ok=True)
        return path

    def restore_or_initialize(self) -> str | None:
        """Restore the last save and return its path. If there is none, call `init_fn`."""
        if (path := self.latest_checkpoint) is not None:
            self.checkpoint.restore(path)
            self._last_step = None if self._interval is None else int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return path
