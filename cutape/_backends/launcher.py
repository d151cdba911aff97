"""What `mpiexec` or `srun` tells a process through its environment, before MPI is loaded."""

from __future__ import annotations

import os
from typing import NamedTuple

# The variables for the job's size and for the rank on the node. Slurm's come after those of MPI's
# own launchers, which may use srun to start one helper on each node.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "MPI_LOCALRANKID"),  # MPICH and Intel MPI
    ("SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),  # SLURM_NTASKS is set without srun too
    ("PMI_SIZE", "PMI_RANK"),
)


class Launch(NamedTuple):
    size: int
    local_rank: int


def launch() -> Launch | None:
    """None if no launcher started this process."""
    for size, local_rank in _LAUNCHERS:
        if size in os.environ and local_rank in os.environ:
            return Launch(int(os.environ[size]), int(os.environ[local_rank]))
    return None


def is_one_of_several() -> bool:
    return (found := launch()) is not None and found.size > 1
