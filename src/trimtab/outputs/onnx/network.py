"""The part of the graph from raw observations to the actor network's outputs."""

from typing import Any

import numpy as np

from trimtab import normalization
from trimtab.networks import layers
from trimtab.networks.roles import Net, Normalizer
from trimtab.networks.standard import Architecture, Stage
from trimtab.outputs.onnx.graph import Graph
from trimtab.spaces import Part, Spaces


def input_name(part: Part) -> str:
    """An observation may well have a part called `action`, which is the output's name."""
    return "observation/action" if part.name == "action" else part.name


def actor_outputs(op: Graph, spaces: Spaces, architecture: Architecture, actor: Any) -> str:
    net, features = actor.net, []
    if vectors := [_vector(op, p, actor.normalizer) for p in spaces.parts if p.kind != "image"]:
        features.append(_through(op, architecture.entry, net, op("Concat", *vectors, axis=1)))
    for part in spaces.parts:
        if part.kind == "image":
            encoded = _through(op, architecture.encoder, net, _image(op, part), f"{part.name}/")
            features.append(op("Flatten", encoded, axis=1))
    joined = op("Concat", *features, axis=1)
    return _through(op, architecture.trunk | architecture.head, net, joined)


def _floats(op: Graph, x: str, divisor: float = 1) -> str:
    x = op.cast(x, "float32")
    return x if divisor == 1 else op("Div", x, float(divisor))


def _vector(op: Graph, part: Part, normalizer: Normalizer) -> str:
    x = op("Flatten", input_name(part), axis=1)
    if part.kind == "discrete":
        columns = np.repeat(np.arange(len(part.counts)), part.counts)
        values = np.concatenate(
            [start + np.arange(n) for start, n in zip(part.starts, part.counts, strict=True)]
        )
        return _floats(op, op("Equal", op("Gather", x, columns, axis=1), values))
    x = _floats(op, x, part.divisor)
    if (moments := normalizer.get(part.name)) is not None:
        x = op("Div", op("Sub", x, moments.mean), normalization.spread(moments))
        x = op("Clip", x, -normalization.CLIP, normalization.CLIP)
    return x


def _image(op: Graph, part: Part) -> str:
    x = op("Transpose", _floats(op, input_name(part), part.divisor), perm=part.image_axes)
    sides = [part.shape[part.layout.index(axis)] for axis in "HW"]
    return op("Reshape", x, [0, *sides, int(np.prod(part.shape) // np.prod(sides))])


def _through(op: Graph, stage: Stage, net: Net, x: str, prefix: str = "") -> str:
    for name, layer in stage.items():
        x = _layer(op, layer, net.params[prefix + name], net.state[prefix + name], x)
    return x


def _layer(
    op: Graph, layer: layers.Layer, params: layers.Arrays, state: layers.Arrays, x: str
) -> str:
    match layer:
        case layers.Dense():
            return op("Gemm", x, params["weight"], params["bias"])
        case layers.Activation():
            return op(layer.kind.capitalize(), x)
        case layers.LayerNorm():
            return op(
                "LayerNormalization", x, params["scale"], params["bias"], epsilon=layers.EPSILON
            )
        case layers.BatchNorm():
            scale = params["scale"] / np.sqrt(state["variance"] + layers.EPSILON)
            return op("Add", op("Mul", op("Sub", x, state["mean"]), scale), params["bias"])
        case layers.Conv():
            kernel = params["weight"].reshape(layer.kernel, layer.kernel, -1, layer.filters)
            x = op(
                "Conv",
                op("Transpose", x, perm=(0, 3, 1, 2)),
                kernel.transpose(3, 2, 0, 1),
                params["bias"],
                strides=[layer.stride] * 2,
                pads=[layer.padding] * 4,
            )
            return op("Transpose", x, perm=(0, 2, 3, 1))
    raise NotImplementedError(layer)
