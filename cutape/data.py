"""Input pipelines."""

from cutape._data.dataset import Dataset
from cutape._data.iterator import Iterator
from cutape._data.stage import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "Iterator"]
