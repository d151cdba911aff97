"""What cutape uses of `cupy.cuda.nccl`, on MPI. It holds the caller to NCCL's rules."""

import numpy as np
from cupy.cuda import runtime

NCCL_SUM, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 4, 7, 8
_DTYPES = {NCCL_INT64: np.int64, NCCL_FLOAT32: np.float32, NCCL_FLOAT64: np.float64}
calls = []


def get_unique_id():
    return np.random.default_rng().bytes(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._comm, self._device = MPI.COMM_WORLD.Dup(), runtime.getDevice()
        assert (ndev, rank, type(commId)) == (self._comm.size, self._comm.rank, bytes)
        assert len(set(self._comm.allgather(commId))) == 1
        assert len(set(self._comm.allgather(self._device))) == ndev

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert all(type(x) is int for x in (sendbuf, recvbuf, count, datatype, op, stream))
        assert (op, stream, runtime.getDevice()) == (NCCL_SUM, 0, self._device)
        assert len(set(self._comm.allgather((count, datatype)))) == 1
        own, total = np.empty((2, count), _DTYPES[datatype])
        runtime.memcpy(own.ctypes.data, sendbuf, own.nbytes, runtime.memcpyDeviceToHost)
        self._comm.Allreduce(own, total)
        runtime.memcpy(recvbuf, total.ctypes.data, total.nbytes, runtime.memcpyHostToDevice)
        calls.append(count)
