"""Checkpoints."""

from cutape._checkpoint.checkpoint import Checkpoint
from cutape._checkpoint.folder import latest_checkpoint, list_variables, load_checkpoint
from cutape._checkpoint.manager import CheckpointManager

__all__ = [
    "Checkpoint",
    "CheckpointManager",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
]
