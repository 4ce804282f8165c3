"""Sorts a call's arguments into arrays, which go to the core, and values that are compiled in."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import jax
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import PodConfig


def static_places(function: Callable[..., object], argnums: int | Sequence[int]) -> set[int | str]:
    """Each static argument's position, and its name too if it can be given by that."""
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(type(number) is int for number in numbers):
        raise SystoliteError(f"static_argnums is {argnums!r}, but must be one or more integers.")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have none.
        return set(numbers)
    named = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return {*numbers, *(named[n].name for n in numbers if 0 <= n < len(named))}
    if not all(-len(named) <= n < len(named) for n in numbers):
        raise SystoliteError(
            f"static_argnums is {argnums!r}, but the function's positional arguments are "
            f"({', '.join(each.name for each in named)})."
        )
    return {place for n in numbers for place in (n % len(named), named[n].name)}


def require_concrete(values: Sequence[object]) -> None:
    if any(isinstance(each, Tracer) for each in values):
        raise SystoliteError(
            "JAX is tracing a call to the core, so it would run the function itself.\n"
            "Put systolite.jit or systolite.pmap outermost, and grad, vmap or jax.jit inside it."
        )


class Arguments:
    """Those of one call. On a ``pod``, an array has a leading axis that the function never sees."""

    def __init__(
        self,
        args: Sequence[object],
        kwargs: dict[str, object],
        static: set[int | str],
        pod: PodConfig | None,
    ) -> None:
        given = [*enumerate(args), *kwargs.items()]
        places = {len(args) + at if isinstance(at, int) and at < 0 else at for at in static}
        self._fixed = {at: _hashable(at, value) for at, value in given if at in places}
        varying = [None if at in places else value for at, value in enumerate(args)]
        named = {name: value for name, value in kwargs.items() if name not in places}
        self._leaves, self._tree = jax.tree.flatten((varying, named))
        require_concrete(self._leaves)
        self._pod = pod
        self.types = tuple(_own_type(leaf, pod) for leaf in self._leaves)
        """Each array's shape and type, as the function sees them."""

    @property
    def key(self) -> Hashable:
        """Calls that have the same one run the same program. 1, 1.0 and True all differ.

        JAX's settings are part of it, as those such as ``default_matmul_precision`` change a trace.
        """
        fixed = frozenset((at, value, type(value)) for at, value in self._fixed.items())
        return self._tree, self.types, fixed, repr(jax.config.values)

    def trace(self, function: Callable[..., object], axis: Hashable) -> tuple[ClosedJaxpr, object]:
        """The function's jaxpr, and a pytree of its results' shapes and types."""
        args, kwargs = jax.tree.unflatten(self._tree, self.types)
        if named := {at: value for at, value in self._fixed.items() if isinstance(at, str)}:
            function = partial(function, **named)
        jaxpr, results = jax.make_jaxpr(
            function,
            static_argnums=[at for at in self._fixed if isinstance(at, int)],
            axis_env=[(axis, self._pod.cores)] if self._pod else [],
            return_shape=True,
        )(*(self._fixed.get(at, each) for at, each in enumerate(args)), **kwargs)
        require_concrete(jaxpr.consts)
        return jaxpr, results

    def rows(self) -> list[NDArray]:
        """Each array, with a row for every core."""
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in self._leaves):
            raise SystoliteError("an argument is a ShapeDtypeStruct, but a call needs its values.")
        pairs = zip(self._leaves, self.types, strict=True)
        arrays = [_narrowed(np.asarray(leaf), each.dtype) for leaf, each in pairs]
        return arrays if self._pod else [array[None] for array in arrays]


def _narrowed(array: NDArray, dtype: np.dtype) -> NDArray:
    """JAX takes 64-bit types as 32-bit. Floats may round, but integers must not wrap."""
    narrow = array.astype(dtype, copy=False)
    if array.dtype.kind in "iu" and array.dtype != dtype and (lost := array[narrow != array]).size:
        raise SystoliteError(
            f"an argument holds {lost[0]}, which does not fit {dtype}, the core's widest of its "
            "kind.\nConvert it to float32, or subtract an offset."
        )
    return narrow


def _hashable(place: int | str, value: object) -> Hashable:
    try:
        hash(value)
    except TypeError as error:
        raise SystoliteError(
            f"static argument {place!r} has an {error}. Use a tuple, or let it vary."
        ) from None
    return value


def _own_type(leaf: object, pod: PodConfig | None) -> jax.ShapeDtypeStruct:
    try:
        found = jax.typeof(leaf)
    except TypeError as error:
        raise SystoliteError(f"an argument is no array: {error} See static_argnums.") from None
    except OverflowError:
        raise SystoliteError(f"the argument {leaf} does not fit an int32.") from None
    if pod and found.shape[:1] != (pod.cores,):
        raise SystoliteError(
            f"an argument has shape {found.shape}, but needs a leading axis of {pod.cores}: "
            f"one for each core of {pod}."
        )
    shape = found.shape[1:] if pod else found.shape
    return jax.ShapeDtypeStruct(shape, found.dtype, weak_type=found.weak_type)
