"""The part of the graph from the actor network's outputs to the environment's action."""

from typing import Any

import numpy as np

from trimtab.action_spaces import ActionBox, ActionGrid, Path, leaves
from trimtab.agents.off_policy.heads import Categorical
from trimtab.agents.on_policy.model import Model as OnPolicyModel
from trimtab.distributions.discrete import padded_columns
from trimtab.distributions.head import Head
from trimtab.outputs.onnx.graph import Graph


def output_name(path: Path) -> str:
    return "/".join(["action", *map(str, path)])


def write_action(op: Graph, model: Any, outputs: str, mask: str | None) -> str:
    """An output for each part of the action. Returns the action in the learner's units."""
    spaces = list(leaves(model.spaces.action))
    heads = getattr(model.head, "heads", [model.head]) if isinstance(model, OnPolicyModel) else []
    start, found = 0, []
    for i, (path, space) in enumerate(spaces):
        width = heads[i].locations if heads else model.choices or space.size
        own = op.columns(outputs if heads else _scores(op, model, outputs), start, width)
        if mask:
            own = op("Where", op.cast(op("Flatten", mask, axis=1), "bool"), own, -np.inf)
        if heads:
            x = _mode(op, heads[i], own)
        else:
            x = op("ArgMax", own, axis=1) if model.choices else op("Tanh", own)
        start += width
        found.append(op.cast(x, "float32"))
        op("Reshape", _scaled(op, space, x), [-1, *space.shape], output=output_name(path))
    return op("Concat", *found, axis=1)


def _scores(op: Graph, model: Any, outputs: str) -> str:
    """An off-policy actor's outputs or, for a greedy policy, the critic's value of each action."""
    if not (model.greedy and isinstance(model.head, Categorical)):
        return outputs
    chances = op("Softmax", op("Reshape", outputs, [0, model.choices, -1]), axis=2)
    return op("MatMul", chances, np.linspace(-1, 1, model.head.outputs))


def _scaled(op: Graph, space: ActionBox | ActionGrid, x: str) -> str:
    if isinstance(space, ActionGrid):
        return op("Add", x, space.starts)
    low, high = space.bounds
    x = op("Add", op("Mul", x, (high - low) / 2), (low + high) / 2)
    return op("Min", op("Max", x, _rounded_inwards(low, high)), _rounded_inwards(high, low))


def _mode(op: Graph, head: Head, x: str) -> str:
    """[B, A]: indices as int64, or floats for [-1, 1]."""
    size, k = head.size, head.components
    match head.name:
        case "categorical":
            # Padding repeats an element's last logit, and ArgMax picks the first in a tie.
            logits = op("Gather", x, padded_columns(head.counts)[0], axis=1)
            return op("ArgMax", logits, axis=2, keepdims=0)
        case "logistic_mixture":
            logits, means = (
                op("Reshape", op.columns(x, start, size * k), [-1, size, k])
                for start in (0, size * k)
            )
            counts = np.array(head.counts, np.float32)
            chosen = _heaviest(op, logits, op("Add", means, head.offsets), size)
            index = op("Round", op("Sub", op("Mul", op("Add", chosen, 1.0), counts / 2), 0.5))
            return op.cast(op("Min", op("Max", index, 0.0), counts - 1), "int64")
        case "gaussian_mixture":
            logits = op("Gather", x, np.tile(np.arange(k), (size, 1)), axis=1)
            means = op("Gather", x, k + np.arange(k * size).reshape(k, size).T, axis=1)
            return _heaviest(op, logits, op("Add", means, head.offsets), size)
        case "squashed_gaussian":
            return op("Tanh", op.columns(x, 0, size))
    return op.columns(x, 0, size)


def _heaviest(op: Graph, logits: str, means: str, size: int) -> str:
    """The mean of each mixture's most likely component. `logits` and `means` are [B, A, K]."""
    chosen = op("GatherElements", means, op("ArgMax", logits, axis=2), axis=2)
    return op("Reshape", chosen, [-1, size])


def _rounded_inwards(bound: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Round a bound to float32 towards the `other` bound, so it stays inside a float64 space."""
    rounded = bound.astype(np.float32)
    outside = (rounded - bound) * (other - bound) < 0
    return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded)
