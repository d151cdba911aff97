"""Starts real MPI jobs on this machine, and leaves none of their processes behind."""

import contextlib
import functools
import importlib.util
import os
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Shared memory and loopback only, for MPICH and for Open MPI.
LOCAL = {
    "HYDRA_IFACE": "lo",
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_RMK": "user",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def _mpiexec():
    return shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


def _processes_of(job):
    """A launcher puts each rank in a session of its own, so the job's mark has to find them."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"CUTAPE_TEST_JOB={job}".encode() in file.read_bytes():
                found.append(int(file.parent.name))
    return found


def _run(replicas, arguments, cwd=None, timeout=150, **variables):
    job = secrets.token_hex(8)
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    own = {"CUTAPE_TEST_JOB": job, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    command = [_mpiexec(), "-n", str(replicas), sys.executable, *map(str, arguments)]
    try:
        return subprocess.run(
            command,
            env=os.environ | LOCAL | own | variables,
            cwd=cwd,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    finally:
        for process in _processes_of(job):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)


@functools.cache
def _obstacle():
    if not (sys.platform == "linux" and _mpiexec() and importlib.util.find_spec("mpi4py")):
        return "needs Linux, mpiexec and mpi4py"
    check = "from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2"
    try:
        done = _run(2, ["-c", check], timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"MPI does not work here: {error}"
    return done.returncode and f"MPI does not work here: {done.stderr[-300:]}"


def launch(replicas, *arguments, succeeds=True, **options):
    """Run Python with these arguments in each of several processes."""
    if _obstacle():
        pytest.skip(_obstacle())
    done = _run(replicas, arguments, **options)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done
