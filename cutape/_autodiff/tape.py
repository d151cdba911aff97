"""`GradientTape`."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any, Self

from cutape._autodiff.backward import Entry, Joint, Part, propagate
from cutape._core import nest
from cutape._core.dispatch import context
from cutape._core.errors import InvalidArgumentError
from cutape._core.executor import Backward, Params
from cutape._core.primitive import Primitive
from cutape._core.tensor import Cell, Operand, Tensor
from cutape._ops.constructors import ones, zeros_like
from cutape._ops.convert import as_tensor
from cutape._ops.views import spread


class UnconnectedGradients(enum.Enum):
    """What to return for a source that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


def operands_in(structure: Any, role: str, error: type[Exception] = TypeError) -> list[Operand]:
    leaves = nest.flatten(structure)
    for leaf in leaves:
        if not isinstance(leaf, Operand):
            raise error(
                f"{role} must be tensors or variables, but one is of type {type(leaf).__name__}. "
                "A NumPy array or a Python number has to go through constant first."
            )
    return leaves


class GradientTape:
    """Records the ops in a ``with`` block, so that `gradient` can differentiate them.

    Trainable variables are watched when they are read, and tensors once `watch` names them. A tape
    answers once, and lets go of what it kept as it does, unless it is `persistent`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watch_accessed_variables = watch_accessed_variables
        self._recording = False
        self.reset()

    def reset(self) -> None:
        """Forget everything that was recorded or watched."""
        self._slots: dict[int, int] = {}  # by a tensor's or a variable's number
        self._entries: list[Entry] = []
        self._variables: dict[int, Cell] = {}
        self._spent = False

    def _start(self) -> None:
        self._recording = True
        context.recorders = (*context.recorders, self)

    def _stop(self) -> None:
        self._recording = False
        context.recorders = tuple([other for other in context.recorders if other is not self])

    def __enter__(self) -> Self:
        if self._recording:
            raise ValueError("This tape is already recording. To nest tapes, make a second one.")
        if self._spent:
            self.reset()
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Hide a block's ops from this tape. Other tapes still see them."""
        if not self._recording:
            raise ValueError("stop_recording: this tape is not recording. Call it in its block.")
        self._stop()
        try:
            yield
        finally:
            self._start()

    def watch(self, tensor: Any) -> None:
        """Record the later ops on a tensor or a variable, or on each in a structure."""
        for x in operands_in(tensor, "watch: the things to watch", ValueError):
            self._watch(x)

    def _watch(self, x: Operand) -> None:
        if isinstance(x, Cell):
            self._variables[x._id] = x
        if x.dtype.is_floating and x._id not in self._slots:
            self._slots[x._id] = len(self._entries)
            self._entries.append(())

    def watched_variables(self) -> tuple[Any, ...]:
        """Return the variables that this tape watches, in the order they were made."""
        return tuple(self._variables[key] for key in sorted(self._variables))

    def _record(
        self, primitive: Primitive, inputs: Sequence[Tensor], params: Params, out: Tensor
    ) -> None:
        slots, edges = self._slots, []
        for x, rule in zip(inputs, primitive.rules):  # noqa: B905 (the rules may be endless)
            if x._id in slots and rule is not None:
                edges.append((slots[x._id], rule[0], rule[1](out, inputs, params), x._shape))
        if edges and out.dtype.is_floating:
            slots[out._id] = len(self._entries)
            self._entries.append(edges)

    def _record_read(self, variable: Cell, value: Tensor) -> None:
        slots = self._slots
        if variable._id not in slots:
            if not (self._watch_accessed_variables and variable.trainable):
                return
            self._watch(variable)
            if variable._id not in slots:
                return
        slots[value._id] = slots[variable._id]  # every read feeds the variable's one gradient

    def _record_joint(
        self, inputs: Sequence[Operand], outputs: Sequence[Tensor], backward: Backward
    ) -> None:
        parents = [self._slots.get(x._id) for x in inputs]
        if all(parent is None for parent in parents):
            return
        joint = len(self._entries)
        self._entries += [Joint(parents, len(outputs), backward), *[Part(joint)] * len(outputs)]
        for slot, out in enumerate(outputs, joint + 1):
            if out.dtype.is_floating:
                self._slots[out._id] = slot

    def _check_not_spent(self) -> None:
        if self._spent:
            raise RuntimeError(
                "This tape has already been used, and has let go of what it recorded. To ask more "
                "than once, make it with GradientTape(persistent=True)."
            )

    def _seeds(self, target: Any, output_gradients: Any) -> list[tuple[int, Tensor]]:
        if target is None:
            raise TypeError("gradient: the target is None. Does the loss function return its loss?")
        targets = [y if isinstance(y, Operand) else as_tensor(y) for y in nest.flatten(target)]
        if output_gradients is None:
            given = [None] * len(targets)
        else:
            given = nest.flatten(output_gradients)
            if len(targets) == 1 and len(given) != 1:  # one tensor, written as a list of numbers
                given = [output_gradients]
        if len(given) != len(targets):
            raise ValueError(
                f"gradient: {len(targets)} targets, but {len(given)} output_gradients."
            )
        seeds = []
        for y, value in zip(targets, given, strict=True):
            if y._id not in self._slots:
                continue
            seed = ones((), y.dtype) if value is None else as_tensor(value, y.dtype)
            if seed.dtype is not y.dtype or seed._shape not in ((), y._shape):
                raise InvalidArgumentError(
                    f"gradient: a target is {y.dtype.name} of shape {y._shape}, but its entry in "
                    f"output_gradients is {seed.dtype.name} of shape {seed._shape}."
                )
            seeds.append((self._slots[y._id], spread(seed, y._shape)))
        return seeds

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """Return the gradient of the sum of `target` for each source, in the sources' structure.

        A source that the target does not depend on gets None, or zeros if `unconnected_gradients`
        is "zero". `output_gradients` weights the target's elements.
        """
        self._check_not_spent()
        wants_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        leaves = operands_in(sources, "gradient: the sources")
        seeds = self._seeds(target, output_gradients)
        slots = [self._slots.get(x._id, -1) for x in leaves]
        entries = self._entries
        if not self._persistent:
            self._stop()
            self._slots, self._entries, self._spent = {}, [], True
        found = propagate(entries, seeds, set(slots) - {-1}, release=not self._persistent)
        gradients = [
            zeros_like(x) if wants_zeros and slot not in found else found.get(slot)
            for x, slot in zip(leaves, slots, strict=True)
        ]
        return nest.pack_sequence_as(sources, gradients)
