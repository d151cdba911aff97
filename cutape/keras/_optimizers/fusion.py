"""Runs an eager update as a compiled step, so that on a GPU all variables share a launch."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cutape as tf
from cutape._core.dispatch import executor
from cutape._core.tensor import Tensor

if TYPE_CHECKING:
    from cutape.keras._optimizers.base import Optimizer, Variables

_STEPS_KEPT = 16


def _is_ours(method: Any) -> bool:
    """A user's rule or schedule is not compiled behind their back: it may be any Python."""
    return str(getattr(method, "__module__", "")).startswith("cutape.")


def _new_step(optimizer: Optimizer, variables: Variables) -> Callable[..., None]:
    owner = weakref.proxy(optimizer)  # a cycle would keep a dropped optimizer's memory

    def apply_gradients(gradients: list[Tensor], rate: Tensor | None) -> None:
        owner._take_step(gradients, variables, owner._present_rate() if rate is None else rate)

    return tf.function(apply_gradients)


def take_step(optimizer: Optimizer, gradients: list[Tensor], variables: Variables) -> None:
    rule, backend = optimizer._innermost(), executor().backend
    if executor() is not backend or backend.is_host or not _is_ours(rule.update_step):
        optimizer._take_step(gradients, variables, optimizer._present_rate())
        return

    settings = [x for o in (optimizer, rule) for name, x in vars(o).items() if name[0] != "_"]
    schedule, rate = rule._learning_rate, None
    if callable(schedule) and _is_ours(schedule.__call__):
        settings += [type(schedule), *vars(schedule).values()]
    elif callable(schedule):
        rate = optimizer._present_rate()

    # One function for each set of variables and of frozen settings, so that none is retraced.
    key = (
        tuple([v._id for v in variables]),
        tuple([x.ref() if tf.is_tensor(x) else repr(x) for x in settings]),
    )
    steps = optimizer._compiled
    steps[key] = step = steps.pop(key, None) or _new_step(optimizer, variables)
    if len(steps) > _STEPS_KEPT:
        del steps[next(iter(steps))]
    step(gradients, rate)
