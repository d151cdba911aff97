"""A fixed address for each variable that compiled steps use.

Tensors are immutable, but a step updates variables in place. So before it runs, a snapshot that
still lies in the home is moved out, and a value that was assigned eagerly is moved in.
"""

from __future__ import annotations

import weakref
from typing import Any

from cutape._backends.cuda import copies
from cutape._backends.cuda.arrays import Buffer, DeviceArray, layout_of
from cutape._backends.cuda.device import Device
from cutape._core.errors import ResourceExhaustedError
from cutape._core.tensor import Cell, Tensor


class Home:
    __slots__ = ("_tenant", "array", "device")

    def __init__(self, device: Device, variable: Cell) -> None:
        self.device = device
        self.array = device.empty(layout_of(variable._shape, variable.dtype))
        # The buffer through which tensors see the home. It lives as long as any of them does.
        self._tenant: Any = lambda: None

    def settle(self, variable: Cell, will_write: bool) -> None:
        """Put the variable's value here. If it is about to change, let nothing else see it."""
        is_here = variable._value._data.buffer is self._tenant()
        if is_here and not will_write:
            return
        variable._exposed = False  # first, so that another thread's read is not forgotten
        former = self._tenant
        try:
            if is_here:
                self._move_in(variable)  # and so lets go of the tenant, unless a snapshot has it
                self._evict(former())
            else:
                self._evict(former())
                copies.copy(self.device, variable._value._data, self.array)
                self._move_in(variable)
        except ResourceExhaustedError:
            variable._exposed = True
            if is_here:
                self._move_in(variable, former())
            raise

    def _move_in(self, variable: Cell, tenant: Buffer | None = None) -> None:
        home = self.array
        if tenant is None:
            tenant = Buffer(home.buffer, home.buffer.ptr, 0, self.device.ledger)
            tenant.is_home = True
        self._tenant = weakref.ref(tenant)
        array = DeviceArray(tenant, 0, home.layout)
        variable._value = Tensor(array, variable._shape, variable.dtype, variable._value._owner)

    def _evict(self, tenant: Buffer | None) -> None:
        if tenant is not None and tenant.is_home:
            moved = copies.clone(self.device, self.array).buffer
            tenant.memory, tenant.ptr, tenant.is_home = moved, moved.ptr, False


def home_of(device: Device, variable: Cell) -> Home:
    if variable._home is None:
        variable._home = Home(device, variable)
        variable._home.settle(variable, will_write=False)  # now, so that its old buffer is freed
    home: Home = variable._home
    return home
