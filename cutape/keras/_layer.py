"""`Layer`: a function with weights that are made on its first call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import cutape as tf
from cutape._core import nest
from cutape._core.dtypes import DTypeLike
from cutape._core.executor import Array
from cutape._core.tensor import Operand, Tensor, TensorLike
from cutape._module import Module
from cutape._ops import variable
from cutape.keras import _regularizers, _state, _symbolic
from cutape.keras._names import class_name, unique_name
from cutape.keras._policy import as_policy
from cutape.keras._symbolic import KerasTensor
from cutape.keras._tags import masks, with_mask
from cutape.keras._variable import MasterWeight, Variable, as_stored, autocast


class _Running(threading.local):
    """The layers that this thread is inside, outermost first, and their `training` flag."""

    layers: tuple[Layer, ...] = ()
    training: Any = None


_running = _Running()
# While no layer is in here, a call need not walk its sublayers to clear their losses.
_with_losses: weakref.WeakSet[Layer] = weakref.WeakSet()


def _has_shape(x: Any) -> bool:
    return isinstance(x, (Operand, KerasTensor, np.ndarray))


def _shapes(structure: Any) -> Any:
    return nest.map_structure(
        lambda x: tf.TensorShape(x.shape) if _has_shape(x) else None, structure
    )


def _parameters(method: Callable[..., Any]) -> dict[str, Any]:
    """Each named parameter's default, or None."""
    return {
        name: None if p.default is p.empty else p.default
        for name, p in inspect.signature(method).parameters.items()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def _managed(build: Callable[..., None]) -> Callable[..., None]:
    """Whoever calls `build`, it runs eagerly under the layer's name, and marks the layer built."""

    @functools.wraps(build)
    def managed(self: Layer, *args: Any, **kwargs: Any) -> None:
        if self._building:  # through super()
            return build(self, *args, **kwargs)
        self._building, added = True, len(self._added)
        try:
            with self._entered(), tf.init_scope(), self.name_scope:
                build(self, *args, **kwargs)
                self.built = True
                if self._on_built is not None:
                    self._on_built()
        except BaseException:
            if not self.built:  # the next try starts afresh
                del self._added[added:]
            raise
        finally:
            self._building = False
        return None

    return managed


class Layer(_state.Stateful):
    """A base class. A subclass makes its weights in `build`, and computes in `call`.

    Variables, layers and modules in its attributes are found, in lists and dicts too.
    """

    built = False
    supports_masking = False
    activity_regularizer: Callable[..., Any] | None = None
    _trainable = True
    _building = False
    _call_parameters: dict[str, Any] | None = None
    _output_shape: Any = None  # of the first call, for `summary`
    _converts_inputs = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.build is not Layer.build:
            cls.build = _managed(cls.build)  # type: ignore[method-assign]
        if "compute_mask" in vars(cls):
            cls.supports_masking = True

    def __init__(
        self,
        *,
        activity_regularizer: Any = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        name: str | None = None,
        input_shape: Any = None,
        input_dim: int | None = None,
    ) -> None:
        if name is not None and (not isinstance(name, str) or "/" in name):
            raise ValueError(f"A layer's name must be a string without '/', but got {name!r}.")
        self._name = name or unique_name(class_name(type(self)))
        self._trainable, self.autocast = bool(trainable), autocast
        self.dtype_policy = as_policy(dtype)
        self.activity_regularizer = _regularizers.get(activity_regularizer)
        self._losses: list[Tensor]
        self._placeholders: list[
            tuple[Any, Any]
        ]  # what went in and came out, in a functional model
        vars(self).update(
            _declared_shape=input_shape if input_dim is None else (input_dim,),
            _losses=[],
            _placeholders=[],
        )

    @property
    def dtype(self) -> str:
        """The name of the weights' dtype."""
        return self.dtype_policy.variable_dtype

    variable_dtype = dtype

    @property
    def compute_dtype(self) -> str:
        """The name of the dtype that float inputs are cast to."""
        return self.dtype_policy.compute_dtype

    # Weights

    def _lineage(self) -> tuple[Layer, ...]:
        outer = _running.layers
        return outer if outer and outer[-1] is self else (*outer, self)

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        """A block that makes weights: they are named after this layer, and read as stored."""
        outer = _running.layers, autocast.dtype
        _running.layers, autocast.dtype = self._lineage(), None
        try:
            yield
        finally:
            _running.layers, autocast.dtype = outer

    @property
    def name_scope(self) -> Any:
        return tf.name_scope("".join(f"{layer.name}/" for layer in self._lineage()))

    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: Any = None,
        constraint: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
    ) -> Variable:
        """Make a weight. Under a mixed policy `call` reads it in 16 bits, if `autocast` is set."""
        if isinstance(shape, str):
            raise ValueError(f"add_weight: the shape comes first. Write name={shape!r}.")
        kind = tf.as_dtype(dtype or self.dtype)
        if initializer is None:
            initializer = "glorot_uniform" if kind.is_floating else "zeros"
        mixed = autocast and kind.is_floating and self.compute_dtype != self.dtype
        with self._entered(), tf.init_scope(), self.name_scope:
            weight = (MasterWeight if mixed else Variable)(
                initializer,
                () if shape is None else shape,
                kind,
                trainable,
                name=name or f"variable_{len(self._added)}".removesuffix("_0"),
            )
        weight._restrain(regularizer, constraint)
        vars(weight)["_learns"] = bool(trainable)  # when its layer is not frozen
        weight.trainable = trainable and self._trainable
        self._added.append(weight)
        return weight

    def _own_variables(self, members: Any) -> list[variable.Variable]:
        return sorted(super()._own_variables(members), key=lambda v: not _learns(v))

    def _parts(self, kind: type, enters: Callable[[Any], bool] = lambda _: True) -> list[Any]:
        """The variables or layers in this layer. Those of a metric or an optimizer are not its."""

        def is_part(module: Module) -> bool:
            return enters(module) if isinstance(module, Layer) else not hasattr(module, "_added")

        return [x for x in self._gather({}, is_part).values() if isinstance(x, kind)]

    @property
    def weights(self) -> list[Any]:
        """This layer's variables, the trainable ones first, and then each sublayer's."""
        return self._parts(variable.Variable)

    @property
    def trainable_weights(self) -> list[Any]:
        """The weights that an optimizer should update."""
        if not self._trainable:
            return []
        return [v for v in self._parts(variable.Variable, lambda x: x._trainable) if v.trainable]

    @property
    def non_trainable_weights(self) -> list[Any]:
        """The other weights: statistics, and those of frozen layers."""
        trainable = set(map(id, self.trainable_weights))
        return [v for v in self.weights if id(v) not in trainable]

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights

    @property
    def trainable(self) -> bool:
        """Set this to False to freeze the layer and its sublayers."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._parts(Layer):
            layer._trainable = bool(value)
            for weight in layer._added:
                weight.trainable = value and _learns(weight)

    def get_weights(self) -> list[Array]:
        """Return a copy of each weight as a NumPy array."""
        return _state.values_of(self.weights)

    def set_weights(self, weights: list[Any]) -> None:
        """Assign an array to each weight. If one does not fit, no weight changes."""
        _state.assign_all(self.name, self.weights, weights)

    def count_params(self) -> int:
        """Return the number of elements in the weights."""
        if not self.built:
            raise ValueError(f"count_params: {self.name} is not built. Call it, or its build.")
        return _state.count_elements(self.weights)

    # Losses

    def add_loss(self, loss: TensorLike) -> None:
        """From `call`, list a tensor in `losses` until the next outermost call."""
        for term in nest.flatten(loss):
            if not tf.is_tensor(term):
                raise ValueError(f"add_loss: call it in `call`, with a tensor, not with {term!r}.")
            if not _symbolic.is_dry_run():
                self._losses.append(term)
                _with_losses.add(self)

    @property
    def losses(self) -> list[Tensor]:
        """What the last call passed to `add_loss`, and then the trainable weights' penalties."""
        added = [loss for layer in self._parts(Layer) for loss in layer._losses]
        weights = [v for v in self.trainable_weights if getattr(v, "regularizer", None)]
        return added + [v.regularizer(as_stored(v)) for v in weights]

    # Calls

    @_managed
    def build(self, input_shape: Any = None) -> None:
        """Make the weights for inputs of this shape. The first call does this."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Name a `training` or `mask` parameter to be given that value."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs).")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return which steps of the output count, given which of the input's do."""
        return mask

    def _build_for(self, given: dict[str, Any], first: Any) -> None:
        wanted = list(_parameters(self.build))
        by_name = {f"{name}_shape": x for name, x in given.items() if x is not None}
        if wanted and wanted[0] in by_name:
            self.build(**{name: _shapes(by_name[name]) for name in wanted if name in by_name})
        elif inspect.signature(self.build).parameters:
            self.build(_shapes(first))
        else:
            self.build()

    def _convert(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            narrow = self.autocast and x.dtype.kind == "f"  # on the host, so that less is uploaded
            x = tf.constant(x, self.dtype_policy.compute_dtype if narrow else None)
        if isinstance(x, Operand):
            casts = self.autocast and x.dtype.is_floating and x.dtype.name != self.compute_dtype
            if not casts:
                return x
            return with_mask(tf.cast(x, self.compute_dtype), masks.of(x))
        if nest.is_nested(x) and any(map(_has_shape, nest.flatten(x))):
            return nest.map_structure(self._convert, x)
        return x

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_parameters is None:
            if "dtype_policy" not in vars(self):
                raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
            vars(self)["_call_parameters"] = _parameters(self.call)
        simple = len(args) == 1 and type(args[0]) is Tensor and kwargs.keys() <= {"training"}
        if simple or not _symbolic.placeholders_in((args, kwargs)):
            return self._run(*args, **kwargs)
        given = dict(zip(self._call_parameters or (), args, strict=False)) | kwargs
        first = args[0] if args else next(iter(given.values()))
        if not self.built:
            self._build_for(given, first)
        declared = hasattr(self, "compute_output_shape")
        outputs = _symbolic.record(
            _symbolic.Call(self, args, kwargs), self._declared_outputs if declared else self._run
        )
        self._placeholders.append((first, outputs))
        return outputs

    def _declared_outputs(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        shapes = self.compute_output_shape(_shapes(inputs))  # type: ignore[attr-defined]
        return _symbolic.blanks(shapes, tf.as_dtype(self.compute_dtype))

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        parameters = self._call_parameters or {}
        if self._converts_inputs:
            args = tuple(map(self._convert, args))
            kwargs = {name: self._convert(x) for name, x in kwargs.items()}
        given = dict(zip(parameters, args, strict=False)) | kwargs
        first = args[0] if args else given.get(next(iter(parameters), ""))
        if not self.built:
            self._build_for(given, first)

        outer = _running.layers, _running.training, autocast.dtype
        if _with_losses and not outer[0]:
            for layer in self._parts(Layer):
                layer._losses.clear()
                _with_losses.discard(layer)
        training = given.get("training")
        if training is None:
            training = parameters.get("training") if outer[1] is None else outer[1]
        implied = self._implied_masks(given, first) if masks else {}
        if "training" not in parameters:
            kwargs.pop("training", None)
        elif training is not None:
            implied["training"] = training
        if implied:
            args = (*map(implied.pop, parameters, args), *args[len(parameters) :])
            kwargs |= implied

        dtype = tf.as_dtype(self.dtype_policy.compute_dtype)
        _running.layers, _running.training = (*outer[0], self), training
        autocast.dtype = dtype if dtype.is_floating else None
        try:
            outputs = self.call(*args, **kwargs)
        finally:
            _running.layers, _running.training, autocast.dtype = outer

        if self.activity_regularizer is not None:
            for y in filter(tf.is_tensor, nest.flatten(outputs)):
                self.add_loss(self.activity_regularizer(y) / (y.shape[0] if y.ndim else 1))
        if self.supports_masking:
            outputs = self._with_masks(outputs, first, given.get("mask"))
        if self._output_shape is None and not _symbolic.is_dry_run():
            vars(self)["_output_shape"] = _shapes(outputs)
        return outputs

    # Masks

    def _implied_masks(self, given: dict[str, Any], first: Any) -> dict[str, Any]:
        """The masks that came with the inputs, for each parameter ``mask`` or ``query_mask``."""
        sources = {"mask": first} | {f"{name}_mask": x for name, x in given.items()}
        return {
            name: mask
            for name in self._call_parameters or ()
            if given.get(name) is None and (mask := _masks_of(sources.get(name))) is not None
        }

    def _with_masks(self, outputs: Any, inputs: Any, mask: Any) -> Any:
        if mask is None and masks:
            mask = _masks_of(inputs)
        computed = self.compute_mask(inputs, mask)
        if computed is not None:
            for y, its_mask in zip(nest.flatten(outputs), nest.flatten(computed), strict=False):
                if type(y) is Tensor and its_mask is not None and masks.of(y) is None:
                    masks.tagged(y, tf.cast(its_mask, tf.bool))
        return outputs

    # In a functional model

    def _first_placeholders(self) -> tuple[Any, Any]:
        if not self._placeholders:
            raise AttributeError(f"{self.name} has never been called on a keras.Input.")
        return self._placeholders[0]

    @property
    def input(self) -> Any:
        """The placeholders that this layer was first called on."""
        return self._first_placeholders()[0]

    @property
    def output(self) -> Any:
        """The placeholders that it returned."""
        return self._first_placeholders()[1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


def _learns(weight: variable.Variable) -> bool:
    return bool(vars(weight).get("_learns", weight.trainable))


def _masks_of(inputs: Any) -> Any:
    found = nest.map_structure(masks.of, inputs)
    return found if any(mask is not None for mask in nest.flatten(found)) else None
