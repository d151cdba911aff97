"""Attach the simulated device when something imports CuPy, or might look for the real cuBLAS."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_TRIGGERS = ("cupy", "cupy_backends", "cuda.pathfinder")


class _CuPyLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        import simgpu

        super().exec_module(module)
        simgpu.adapt(module)


class _AttachBeforeCuPy:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        cupy = PathFinder.find_spec("cupy") if name in _TRIGGERS else None
        if cupy is None or cupy.origin is None:
            return None
        import simgpu

        simgpu.load()
        if name != "cupy":
            return None
        cupy.loader = _CuPyLoader(name, cupy.origin)
        return cupy


sys.meta_path.insert(0, _AttachBeforeCuPy())
