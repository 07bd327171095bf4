"""K-FAC for dense networks (Martens and Grosse 2015), as ACKTR uses it for the policy and for V.

A layer's block of the Fisher matrix is taken to be A ⊗ G: A = E[aaᵀ] over its inputs, with a 1 for
the bias, and G = E[ggᵀ] over the gradients at its outputs of the log-likelihood of the model's own
samples. Its inverse then applies to the weights' gradient as A⁻¹ ∇W G⁻¹.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from trimtab import backend
from trimtab.agents.on_policy.losses import value_loss
from trimtab.agents.on_policy.model import Actor, Model, Weights
from trimtab.agents.on_policy.objective import Batch, mean
from trimtab.networks.interface import Inputs
from trimtab.networks.layers import Layer
from trimtab.networks.roles import Net
from trimtab.networks.stacks import Member
from trimtab.networks.standard import Architecture, Variables
from trimtab.types import Array, Metrics

VALUE_STEP = 0.5  # V takes this share of the step that would be best if it were linear.


def _second_moment(rows: Array, valid: Array) -> Array:
    rows = jnp.where(valid[:, None], rows, 0)
    return jnp.matmul(rows.T, rows, precision="highest") / jnp.maximum(valid.sum(), 1)


def _solve(matrix: Array, damping: Array, columns: Array) -> Array:
    return backend.solve(matrix + damping * jnp.eye(len(matrix), dtype=jnp.float32), columns)


def precondition(a: Array, g: Array, gradient: Array, damping: float) -> Array:
    """Apply roughly (A ⊗ G + damping)⁻¹ to a gradient [I, O]. A and G split the damping by size."""
    balance = jnp.sqrt((jnp.trace(a) / len(a)) / (jnp.trace(g) / len(g) + 1e-12))
    root = damping**0.5
    return _solve(g, root / balance, _solve(a, root * balance, gradient).T).T


def network_direction(
    architecture: Architecture,
    net: Net,
    inputs: Inputs,
    scores: Array,
    valid: Array,
    gradient: Variables,
    damping: float,
) -> Variables:
    """`scores` [B, outputs] are each sample's gradients at the network's outputs."""

    def tapped(taps: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """Add zeros to each layer's outputs. The gradient at those zeros is each sample's g."""
        seen = {}

        def call(name: str, layer: Layer, x: Array) -> Array:
            seen[name] = x
            y, _ = layer.apply(net.params[name], net.state[name], x, False)
            return y + taps[name] if name in taps else y

        return architecture.forward(inputs, [Member(call)])[0], seen

    zeros = {
        name: jnp.zeros((len(valid), len(params["bias"])), jnp.float32)
        for name, params in net.params.items()
        if params
    }
    _, pull_back, seen = jax.vjp(tapped, zeros, has_aux=True)
    direction = dict(gradient)
    for name, backward in pull_back(scores)[0].items():
        forward = jnp.pad(seen[name], ((0, 0), (0, 1)), constant_values=1)
        joined = jnp.concatenate([gradient[name]["weight"], gradient[name]["bias"][None]])
        factors = _second_moment(forward, valid), _second_moment(backward, valid)
        joined = precondition(*factors, joined, damping)
        direction[name] = {"weight": joined[:-1], "bias": joined[-1]}
    return direction


def policy_direction(model: Model, actor: Actor, batch: Batch, gradient: Any, key: Array) -> Any:
    """The actor's K-FAC direction. State-independent spreads get a Fisher block of their own."""
    head, damping = model.head, model.config.damping
    architecture = model.networks.architectures["actor"]
    inputs = model.inputs(actor, batch.observations)
    parameters = model.parameters(actor, model.outputs(actor, inputs), batch.observations)
    # Fresh samples: the actions taken are correlated with the advantages in the gradient.
    draws = head.distribution(parameters).sample(key)
    scores = jax.grad(lambda p: head.distribution(p).log_prob(draws).sum())(parameters)
    scores, free = jnp.split(scores, [architecture.outputs], axis=1)
    inputs, spreads = model.networks.inputs_of("actor", inputs), gradient["spreads"]
    return {
        "net": network_direction(
            architecture, actor.net, inputs, scores, batch.valid, gradient["net"], damping
        ),
        "spreads": _solve(_second_moment(free, batch.valid), damping, spreads[:, None])[:, 0],
    }


def fit_values(model: Model, weights: Weights, batch: Batch) -> tuple[Weights, Metrics]:
    """`epochs` Gauss–Newton steps on the whole batch: K-FAC for a Gaussian around V."""
    assert weights.value is not None
    net, config = weights.value, model.config
    architecture = model.networks.architectures["value"]
    inputs = model.inputs(weights.actor, batch.observations)
    scores = jnp.ones((len(batch.valid), 1), jnp.float32)  # One output needs no sampling.

    def predict(params: Variables) -> Array:
        return model.networks.apply("value", net._replace(params=params), inputs)[0][:, 0]

    def once(params: Variables, _: None) -> tuple[Variables, Metrics]:
        gradient, metrics = jax.grad(lambda p: value_loss(predict(p), batch), has_aux=True)(params)
        moved = net._replace(params=params)
        direction = network_direction(
            architecture, moved, inputs, scores, batch.valid, gradient, config.damping
        )
        _, change = jax.jvp(predict, (params,), (direction,))
        curvature = 2 * mean(change**2, batch.valid)
        best = jnp.where(curvature > 0, optax.tree.vdot(gradient, direction) / curvature, 0)
        return optax.tree.add_scale(params, -VALUE_STEP * best, direction), metrics

    params, metrics = jax.lax.scan(once, net.params, length=config.epochs)
    return weights._replace(value=net._replace(params=params)), jax.tree.map(jnp.mean, metrics)
