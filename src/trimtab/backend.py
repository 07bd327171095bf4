"""Every choice that is about JAX's backends, not about learning."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.errors import UsageError
from trimtab.limits import available_memory
from trimtab.seeding import Stream
from trimtab.types import Array

# Threefry, JAX's default, compiles to loops on a CPU: 5% of an update and half of its compilation.
_GENERATOR = "philox4x32"
# Between two native calls XLA has only microseconds of work. These keep it from waking its own
# threads for that, which would take the cores from under the kernels' threads. It still does so
# wherever more than eight operations are ready at once, as those hoisted out of a loop would be.
_SERIAL = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

# These two take effect only before JAX first computes. Results never depend on them.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
    # A call then runs on the calling thread. That saves a hand-over per step, and lets the actor
    # run during a chunk of updates where it would queue behind them.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


# Policies act on the CPU, which JAX_PLATFORMS=cuda would hide. Training uses the first platform.
if (_named := jax.config.values["jax_platforms"]) and "cpu" not in _named.split(","):
    jax.config.update("jax_platforms", f"{_named},cpu")


def compile_update(function: Callable[..., Any], serial: bool, donate: tuple[int, ...]) -> Any:
    """`jit` for the learner's hot path. `serial` leaves the cores to the native kernels."""
    return jax.jit(function, donate_argnums=donate, compiler_options=_SERIAL if serial else {})


@contextlib.contextmanager
def watching_compilation(tell: Callable[[bool], None]) -> Iterator[None]:
    """Call `tell(True)` when JAX begins to trace or compile on any thread, then `tell(False)`."""
    begun: list[str] = []

    def begins(event: str, *_: Any, **__: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            begun.append(event)
            if len(begun) == 1:
                tell(True)

    def ends(event: str, *_: Any, **__: Any) -> None:
        if event in begun:
            begun.remove(event)
            if not begun:
                tell(False)

    jax.monitoring.register_scalar_listener(begins)
    jax.monitoring.register_event_duration_secs_listener(ends)
    try:
        yield
    finally:
        jax.monitoring.unregister_scalar_listener(begins)
        jax.monitoring.unregister_event_duration_listener(ends)


@functools.cache
def host() -> Any:
    return jax.devices("cpu")[0]


def to_numpy(tree: Any) -> Any:
    """A copy in host memory, which stays valid when the original is donated."""
    return jax.tree.map(np.array, jax.device_get(tree))


def to_host(tree: Any) -> Any:
    """A copy on JAX's CPU device, where single actions are cheapest."""
    return jax.device_put(to_numpy(tree), host())


def device_name() -> str:
    device = jax.devices()[0]
    return "cpu" if device.platform == "cpu" else f"{device.platform}: {device.device_kind}"


def device_memory() -> int:
    """The bytes that the training device can hold."""
    if stats := jax.devices()[0].memory_stats():
        return stats["bytes_limit"]
    return available_memory()


def check_memory(what: str, needed: int, settings: str, *, host: bool = False) -> None:
    if needed > (available := available_memory() if host else device_memory()):
        raise UsageError(
            f"{what} needs {needed / 1e9:,.1f} GB, and this {'machine' if host else 'device'} has "
            f"{available / 1e9:,.1f} GB of memory. Lower {settings}."
        )


@contextlib.contextmanager
def within_memory() -> Iterator[None]:
    """Turn an out-of-memory error that `check_memory` could not foresee into a `UsageError`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, MemoryError) and "out of memory" not in cause.lower():
            raise
        raise UsageError(
            f"The run does not fit into memory ({cause}). Lower batch_size, hidden or buffer_size."
        ) from error


@functools.partial(jax.jit, static_argnums=1, inline=True)
def key(seed: Array, stream: Stream, counter: Array = 0) -> Array:
    """The random key for one use. `seed` is traced, so all seeds share one compiled program.

    Philox gives independent numbers for any two keys, so they need only differ. Hashing them too,
    as `fold_in` and `split` do, would double the time that XLA takes to compile an update.
    """
    words = jnp.stack([jnp.asarray(seed, jnp.uint32), jnp.asarray(counter, jnp.uint32)])
    return subkey(jax.random.wrap_key_data(words, impl=_GENERATOR), int(stream))


def subkey(key: Array, index: int) -> Array:
    """A child of a key: the seed's word is scrambled one to one, and the counter's is kept."""
    return _scrambled(key, np.uint32((index + 1) * 0x9E3779B9 % 2**32))


@functools.partial(jax.jit, inline=True)
def _scrambled(key: Array, offset: Array) -> Array:
    seed, counter = jax.random.key_data(key)
    seed = (seed ^ (seed >> 15)) * np.uint32(0x2C1B3C6D) + offset
    return jax.random.wrap_key_data(jnp.stack([seed, counter]), impl=jax.random.key_impl(key))


def split(key: Array, number: int) -> list[Array]:
    return [subkey(key, index) for index in range(number)]


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """The same numbers as `jax.random.normal`, drawn in one flat loop, which XLA vectorises."""
    return once(jax.random.normal(key, (math.prod(shape),), jnp.float32)).reshape(shape)


def once(values: Array) -> Array:
    """Make XLA compute `values` only once, by dividing them by 1: it never repeats a division.

    On a CPU, XLA would otherwise recompute them in every loop that reads them, and it drops an
    `optimization_barrier` too early to stop that.
    """
    return values / jnp.maximum(-jnp.abs(values), 1)


def is_off(number: Array) -> bool:
    """Whether a setting is a compile-time zero, not a traced value. See `config.fields.number`."""
    return not isinstance(number, jax.Array) and number == 0


def solve(matrix: Array, columns: Array) -> Array:
    """matrix⁻¹ columns, without pivoting: for a positive definite or a triangular matrix [N, N].

    JAX's own solvers call LAPACK, and XLA loses such calls in some programs. See `kernels.calls`.
    """
    rows = jnp.arange(len(matrix))[:, None]

    def eliminate(i: Array, both: Array) -> Array:
        row = both[i][None] / both[i, i]
        return jnp.where(rows == i, row, both - both[:, i][:, None] * row)

    both = jnp.concatenate([matrix, columns], axis=1)
    return (
        jax.lax.fori_loop(0, len(matrix), eliminate, both)[:, len(matrix) :]
        if rows.size
        else columns
    )


def matmul(x: Array, w: Array, precision: str) -> Array:
    """[..., I] by [I, O], accumulated in float32."""
    if precision == "bfloat16":
        x, w = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
        return jnp.matmul(x, w, preferred_element_type=jnp.float32)
    # Left to itself a GPU rounds float32 inputs to TF32.
    return jnp.matmul(x, w, precision="highest")
