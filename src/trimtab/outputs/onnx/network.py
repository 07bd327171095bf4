"""The part of the graph from raw observations to the actor network's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab import normalization
from trimtab.networks import layers
from trimtab.networks.roles import Net, Networks, Normalizer
from trimtab.networks.standard import Architecture, Stage
from trimtab.outputs.onnx.graph import Graph
from trimtab.spaces import Part
from trimtab.window import MEMORY


def actor_outputs(
    op: Graph, parts: Sequence[Part], seen: Mapping[str, str], networks: Networks, actor: Any
) -> tuple[str, str | None]:
    """The actor's outputs and any next recurrent state. `seen` names each part's graph value."""
    flat = (part for part in parts if part.kind in ("vector", "discrete"))
    vectors = [_vector(op, part, seen[part.name], actor.normalizer) for part in flat]
    images = {p.name: _image(op, p, seen[p.name]) for p in parts if p.kind == "image"}
    memory, acting = None, networks.architectures.get("actor") or networks.architectures["critic"]
    if networks.gru:
        entry = Net(actor.gru["entry"], dict.fromkeys(actor.gru["entry"]))
        entered = _network(op, networks.gru.entry, entry, vectors, images)
        memory = _gru_step(op, actor.gru["recurrence"], seen[MEMORY], entered)
        vectors, images = [memory, *vectors], {}
    return _network(op, acting, actor.net, vectors, images), memory


def _network(
    op: Graph, architecture: Architecture, net: Net, vectors: list[str], images: dict[str, str]
) -> str:
    features = []
    if vectors:
        features.append(_through(op, architecture.entry, net, op("Concat", *vectors, axis=1)))
    for name, image in images.items():
        encoded = _through(op, architecture.encoder, net, image, f"{name}/")
        features.append(op("Flatten", encoded, axis=1))
    joined = op("Concat", *features, axis=1)
    return _through(op, architecture.trunk | architecture.head, net, joined)


def _gru_step(op: Graph, recurrence: layers.Arrays, memory: str, entered: str) -> str:
    """As `gru.step`."""
    size = len(recurrence["weight"])
    recalled = op("Gemm", memory, recurrence["weight"], recurrence["bias"])
    gates = op("Sigmoid", op("Add", entered, recalled))
    reset, keep = op.columns(gates, 0, size), op.columns(gates, size, size)
    x_n, h_n = (op.columns(x, 2 * size, size) for x in (entered, recalled))
    new = op("Tanh", op("Add", x_n, op("Mul", reset, h_n)))
    return op("Add", op("Mul", keep, memory), op("Mul", op("Sub", 1.0, keep), new))


def _floats(op: Graph, x: str, divisor: float = 1) -> str:
    x = op.cast(x, "float32")
    return x if divisor == 1 else op("Div", x, float(divisor))


def _vector(op: Graph, part: Part, x: str, normalizer: Normalizer) -> str:
    x = op("Flatten", x, axis=1)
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


def _image(op: Graph, part: Part, x: str) -> str:
    x = op("Transpose", _floats(op, x, part.divisor), perm=part.image_axes)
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
