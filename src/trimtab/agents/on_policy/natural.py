"""The natural-gradient step within a bound on the KL, which TRPO and ACKTR share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from trimtab.agents.on_policy.losses import policy_loss
from trimtab.agents.on_policy.model import Actor, Model
from trimtab.agents.on_policy.objective import Batch, mean
from trimtab.types import Array, Metrics

SHRINK, TRIES = 0.9, 30

Product = Callable[[Any], Any]  # v → Fv, over the actor's trained weights.
Solver = Callable[[Any, Product], Any]  # (g, F) → about F⁻¹g


def divergence(model: Model, old: Actor, new: Actor, batch: Batch) -> Array:
    """The mean of KL(old ‖ new) over the batch's states."""
    before, after = (model.policy(actor, batch.observations) for actor in (old, new))
    return mean(before.kl(after), batch.valid)


def conjugate_gradient(damping: float, iterations: int) -> Solver:
    def solve(gradient: Any, fisher: Product) -> Any:
        def damped(vector: Any) -> Any:
            return optax.tree.add_scale(fisher(vector), damping, vector)

        return jax.scipy.sparse.linalg.cg(damped, gradient, maxiter=iterations)[0]

    return solve


def step(
    model: Model, actor: Actor, batch: Batch, solve: Solver, max_kl: Array, key: Array
) -> tuple[Actor, Any, Metrics]:
    """Step along the solver's direction until the KL is `max_kl` to second order, then backtrack
    until the true KL is within the bound and the loss has fallen. Also returns the direction."""

    def loss(trained: Any) -> tuple[Array, Metrics]:
        policy = model.policy(actor.with_trained(trained), batch.observations)
        return policy_loss(model.config, policy, batch, key)

    def kl(trained: Any) -> Array:
        return divergence(model, actor, actor.with_trained(trained), batch)

    (before, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(actor.trained)
    _, fisher = jax.linearize(jax.grad(kl), actor.trained)
    direction = solve(gradient, fisher)
    curvature = optax.tree.vdot(direction, fisher(direction))
    length = jnp.where(curvature > 0, jnp.sqrt(2 * max_kl / curvature), 0)

    def after(tries: Array) -> Any:
        share = jnp.where(tries < TRIES, SHRINK**tries, 0)
        return optax.tree.add_scale(actor.trained, -share * length, direction)

    def refused(tries: Array) -> Array:
        accepted = (kl(after(tries)) <= max_kl) & (loss(after(tries))[0] < before)
        return (tries < TRIES) & ~accepted

    tries = jax.lax.while_loop(refused, lambda tries: tries + 1, jnp.int32(0))
    return actor.with_trained(after(tries)), direction, metrics
