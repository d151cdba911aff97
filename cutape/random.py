"""Random numbers."""

from cutape._ops.random import normal, uniform
from cutape._ops.random_state import set_seed

__all__ = ["normal", "set_seed", "uniform"]
