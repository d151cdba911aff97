"""A folder of checkpoints: which is the latest, and a reader for looking inside one."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from cutape._checkpoint import storage
from cutape._checkpoint.storage import SUFFIX, PathLike
from cutape._core import replicas
from cutape._core.dtypes import DType, as_dtype
from cutape._core.errors import DataLossError, NotFoundError

_LIST = "checkpoints.json"
_TENSORFLOWS_ENDING = "/.ATTRIBUTES/VARIABLE_VALUE"


def record(folder: Path, names: list[str]) -> None:
    """List the folder's checkpoints, oldest first. Call it once their files are whole."""
    text = json.dumps({"version": storage.VERSION, "checkpoints": names}, indent=2) + "\n"
    replicas.world.on_first(
        "listing a checkpoint",
        lambda: storage.replace_file(folder / _LIST, lambda draft: draft.write_text(text, "utf-8")),
    )


def _is_plain_name(name: Any) -> bool:
    return isinstance(name, str) and Path(name).name == name


def recorded(folder: Path) -> list[str] | None:
    """The names in the folder's list, or None if it has none."""
    try:
        names = json.loads((folder / _LIST).read_bytes())["checkpoints"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, LookupError, TypeError):
        names = None
    if not isinstance(names, list) or not all(map(_is_plain_name, names)):
        raise DataLossError(
            f"{folder / _LIST} is damaged. Delete it, and the checkpoints are found by number."
        )
    return [name for name in names if (folder / f"{name}{SUFFIX}").is_file()]


def numbered(folder: Path) -> list[str]:
    """The names that end in a number, in its order: for a folder that has lost its list."""
    matches = (re.fullmatch(r"(.*-(\d+))", file.stem) for file in folder.glob(f"*{SUFFIX}"))
    return [name for _, name in sorted((int(match[2]), match[1]) for match in matches if match)]


def path_in(folder: PathLike, name: str) -> str:
    return os.path.join(folder, name)  # noqa: PTH118 (it keeps the folder as the user spelled it)


def latest_checkpoint(checkpoint_dir: PathLike) -> str | None:
    """Return the path of the folder's last complete save, or None if there is none."""
    names = recorded(Path(checkpoint_dir)) or numbered(Path(checkpoint_dir))
    return path_in(checkpoint_dir, names[-1]) if names else None


class CheckpointReader:
    """The values in one file, by key."""

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, storage.read(path).values

    def has_tensor(self, name: str) -> bool:
        """Whether the file has this key."""
        return name.removesuffix(_TENSORFLOWS_ENDING) in self._values

    def get_tensor(self, name: str) -> Any:
        """Return the value for a key, as a NumPy array."""
        if not self.has_tensor(name):
            raise NotFoundError(
                f"{self._path} has no {name!r}. train.list_variables lists its keys."
            )
        return self._values[name.removesuffix(_TENSORFLOWS_ENDING)].copy()[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Return each key's shape."""
        return {key: list(x.shape) for key, x in self._values.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Return each key's dtype."""
        return {key: as_dtype(x.dtype) for key, x in self._values.items()}


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """Return a reader for a checkpoint, or for a folder's latest."""
    path: PathLike | None = ckpt_dir_or_file
    if Path(ckpt_dir_or_file).is_dir():
        path = latest_checkpoint(ckpt_dir_or_file)
    if path is None:
        raise NotFoundError(f"The folder {ckpt_dir_or_file} holds no checkpoint.")
    return CheckpointReader(storage.locate(path))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """Return the key and the shape of each value in a checkpoint, in the order of the keys."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())
