"""Your own network: two pure functions, here a residual MLP for the actor and the critics."""

import jax
import jax.numpy as jnp

import trimtab

WIDTH = 64


def residual(role: str, outputs: int) -> trimtab.Network:
    def joined(inputs: trimtab.Inputs):
        return jnp.hstack([inputs.vector, inputs.action]) if role == "critic" else inputs.vector

    def init(key, inputs):
        shapes = {
            "in": (joined(inputs).shape[1], WIDTH),
            "block": (WIDTH, WIDTH),
            "out": (WIDTH, outputs),
        }
        draw, keys = jax.nn.initializers.lecun_uniform(), jax.random.split(key, 3)
        return {name: draw(key, shapes[name]) for name, key in zip(shapes, keys, strict=True)}, {}

    def apply(params, state, inputs, training):
        x = jax.nn.relu(joined(inputs) @ params["in"])
        x = x + jax.nn.relu(x @ params["block"])
        return x @ params["out"], state

    return trimtab.Network(init, apply)


trimtab.train("sac", "Pendulum-v1", 1_000, network=residual, out="runs/residual", overwrite=True)
# A policy file holds no code, so loading needs the function again.
policy = trimtab.load("runs/residual", network=residual)
print(policy([1.0, 0.0, 0.0]))
