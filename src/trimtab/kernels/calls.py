"""Decides whether the native kernels are used, and calls them from JAX."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from trimtab.errors import UsageError
from trimtab.kernels import library

_OTHER_DEVICE = "The native kernels run on CPUs, and JAX has another device: set JAX_PLATFORMS=cpu."


def is_native(kernels: str) -> bool:
    """Whether the setting `kernels` means the native ones here. If so they are ready to call."""
    if kernels == "xla":
        return False
    obstacle = library.obstacle() if jax.default_backend() == "cpu" else _OTHER_DEVICE
    if obstacle and kernels == "native":
        raise UsageError(f"{obstacle} Or set kernels to auto.")
    if not obstacle:
        _register()
        library.use_cores()
    return not obstacle


@functools.cache
def _register() -> None:
    for name in (
        "forward",
        "backward",
        "convolve",
        "convolve_backward",
        "adam",
        "average",
        "exchange",
    ):
        handler = jax.ffi.pycapsule(getattr(library.library(), f"trimtab_{name}"))
        jax.ffi.register_ffi_target(f"trimtab_{name}", handler, platform="cpu")


def call(
    handler: str,
    arguments: Any,
    expected: Any,
    in_place: dict[int, int] | None = None,
    **attributes: Any,
) -> Any:
    """Call a kernel on a pytree of arrays, and return a pytree shaped like `expected`.

    `in_place` maps the indices of arguments to the indices of the results that overwrite them.
    """
    leaves, structure = jax.tree.flatten(expected)
    results = _CALL.bind(
        *jax.tree.leaves(arguments),
        target=f"trimtab_{handler}",
        shapes=tuple((leaf.shape, np.dtype(leaf.dtype)) for leaf in leaves),
        in_place=tuple((in_place or {}).items()),
        attributes=tuple(attributes.items()),
    )
    return jax.tree.unflatten(structure, results)


def _lower(
    context: Any, *operands: Any, target: str, in_place: Any, attributes: Any, **_: Any
) -> Any:
    """As `jax.ffi.ffi_call` does, but with the attributes in StableHLO's own form.

    JAX 0.10 to 0.12 write an older form, which XLA loses in some programs, such as TRPO's update
    for discrete actions. It then finds "no registered implementation for untyped custom call".
    """
    typed = {k: np.array(v, np.int32) if isinstance(v, tuple) else v for k, v in attributes}
    lowering = jax.ffi.ffi_lowering(target, operand_output_aliases=dict(in_place))
    results: Any = lowering(context, *operands, **typed)
    written = results[0].owner.attributes
    written["backend_config"] = written["mhlo.backend_config"]
    written["api_version"] = mlir.ir_attribute(np.int32(4))
    del written["mhlo.backend_config"]
    return results


def _over_lanes(arrays: Any, axes: Any, shapes: Any, **rest: Any) -> tuple[Any, list[int]]:
    """Under `vmap` the kernels take one more leading axis, on every array."""
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    arrays = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(arrays, axes, strict=True)
    ]
    shapes = tuple(((size, *shape), dtype) for shape, dtype in shapes)
    return _CALL.bind(*arrays, shapes=shapes, **rest), [0] * len(shapes)


_CALL = Primitive("trimtab_kernel")
_CALL.multiple_results = True
_CALL.def_impl(lambda *arrays, **rest: jax.jit(functools.partial(_CALL.bind, **rest))(*arrays))
_CALL.def_abstract_eval(lambda *_, shapes, **__: [jax.core.ShapedArray(*shape) for shape in shapes])
mlir.register_lowering(_CALL, _lower, platform="cpu")
batching.primitive_batchers[_CALL] = _over_lanes
