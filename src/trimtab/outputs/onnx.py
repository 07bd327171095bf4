"""Writes a policy as an ONNX graph: raw observations in, actions in the environment's units out."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import trimtab
from trimtab import backend, normalization
from trimtab.agents.model import Net
from trimtab.agents.policy import Policy
from trimtab.errors import UsageError, import_extra
from trimtab.loading import as_policy
from trimtab.networks import layers
from trimtab.networks.standard import Stage
from trimtab.runs import files
from trimtab.spaces import Part

OPSET, IR_VERSION = 17, 8
_PREPROCESSING = ("pixels", "image_size", "action_repeat", "frame_stack", "stack_repeats")


def export(policy: Policy | str | os.PathLike[str], path: str | os.PathLike[str]) -> Path:
    """Write the deterministic policy as ONNX, with its normaliser and action scaling.

    Each part of the observation is an input with a batch axis. The output is `action`.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The exported file's name must end in .onnx; got {path}.")
    policy = as_policy(policy)
    if policy._acting.model.factory:
        raise UsageError(
            "Only the built-in networks can be exported, and this policy has a custom one."
        )
    files.write(path, _Graph(policy).model().SerializeToString())
    return path


def input_name(part: Part) -> str:
    """An observation may well have a part called `action`, which is the output's name."""
    return "observation/action" if part.name == "action" else part.name


def describe_inputs(policy: Policy) -> str:
    """What a program that runs the export has to feed it."""
    config = policy._acting.config
    lines = [
        f"input {input_name(part)}: {_input_type(part)} {['batch', *part.shape]}".replace("'", "")
        for part in policy._acting.spaces.parts
    ]
    lines.append(
        f"output action: float32 {['batch', *policy._acting.spaces.action.shape]}".replace("'", "")
    )
    if config.pixels:
        when = "every repeat of " if config.stack_repeats else ""
        lines.append(
            f"Frames are RGB, area-averaged to {config.image_size}×{config.image_size}: one for "
            f"{when}each of the last {config.frame_stack} action(s), oldest first along the last "
            "axis. A reset's frame fills all."
        )
    if config.action_repeat > 1:
        lines.append(f"Apply each action {config.action_repeat} times.")
    return "\n".join(lines)


def _input_type(part: Part) -> str:
    return "int64" if part.kind == "discrete" else part.dtype


class _Graph:
    def __init__(self, policy: Policy):
        self._onnx = import_extra("onnx", "onnx")
        self._policy, self._weights = policy, backend.to_numpy(policy._weights)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def _op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node. Inputs are the names of values, or arrays, which become constants."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                value = f"trimtab:constant{len(self._constants)}"
                self._constants.append(self._onnx.numpy_helper.from_array(array, value))
            names.append(value)
        output = output or f"trimtab:{kind}{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def _floats(self, x: str, divisor: float = 1) -> str:
        x = self._op("Cast", x, to=self._onnx.TensorProto.FLOAT)
        return x if divisor == 1 else self._op("Div", x, float(divisor))

    def _vector(self, part: Part) -> str:
        x = self._op("Flatten", input_name(part), axis=1)
        if part.kind == "discrete":
            columns = np.repeat(np.arange(len(part.counts)), part.counts)
            values = np.concatenate(
                [start + np.arange(n) for start, n in zip(part.starts, part.counts, strict=True)]
            )
            return self._floats(self._op("Equal", self._op("Gather", x, columns, axis=1), values))
        x = self._floats(x, part.divisor)
        if (moments := self._weights.normalizer.get(part.name)) is not None:
            x = self._op("Div", self._op("Sub", x, moments.mean), normalization.spread(moments))
            x = self._op("Clip", x, -normalization.CLIP, normalization.CLIP)
        return x

    def _image(self, part: Part) -> str:
        x = self._op(
            "Transpose", self._floats(input_name(part), part.divisor), perm=part.image_axes
        )
        sides = [part.shape[part.layout.index(axis)] for axis in "HW"]
        return self._op("Reshape", x, [0, *sides, int(np.prod(part.shape) // np.prod(sides))])

    def _through(self, stage: Stage, net: Net, x: str, prefix: str = "") -> str:
        for name, layer in stage.items():
            x = self._layer(layer, net.params[prefix + name], net.state[prefix + name], x)
        return x

    def _layer(
        self, layer: layers.Layer, params: layers.Arrays, state: layers.Arrays, x: str
    ) -> str:
        match layer:
            case layers.Dense():
                return self._op("Gemm", x, params["weight"], params["bias"])
            case layers.Relu():
                return self._op("Relu", x)
            case layers.LayerNorm():
                return self._op(
                    "LayerNormalization", x, params["scale"], params["bias"], epsilon=layers.EPSILON
                )
            case layers.BatchNorm():
                scale = params["scale"] / np.sqrt(state["variance"] + layers.EPSILON)
                return self._op(
                    "Add", self._op("Mul", self._op("Sub", x, state["mean"]), scale), params["bias"]
                )
            case layers.Conv():
                kernel = params["weight"].reshape(layers.KERNEL, layers.KERNEL, -1, layer.filters)
                x = self._op("Transpose", x, perm=(0, 3, 1, 2))
                strides, pads = [layers.STRIDE] * 2, [layers.PADDING] * 4
                x = self._op(
                    "Conv",
                    x,
                    kernel.transpose(3, 2, 0, 1),
                    params["bias"],
                    strides=strides,
                    pads=pads,
                )
                return self._op("Transpose", x, perm=(0, 2, 3, 1))
        raise NotImplementedError(layer)

    def _actions(self) -> None:
        spaces, net = self._policy._acting.spaces, self._weights.actors[0]
        actor = self._policy._acting.model.architecture("actor")
        features = []
        if vectors := [self._vector(part) for part in spaces.parts if part.kind != "image"]:
            features.append(self._through(actor.entry, net, self._op("Concat", *vectors, axis=1)))
        for part in spaces.parts:
            if part.kind == "image":
                encoded = self._through(actor.encoder, net, self._image(part), f"{part.name}/")
                features.append(self._op("Flatten", encoded, axis=1))
        x = self._through(actor.trunk | actor.head, net, self._op("Concat", *features, axis=1))
        x = self._op("Tanh", self._op("Slice", x, [0], [spaces.action.size], [1]))
        low, high = spaces.action.bounds
        x = self._op("Add", self._op("Mul", x, (high - low) / 2), (low + high) / 2)
        x = self._op(
            "Min", self._op("Max", x, _rounded_inwards(low, high)), _rounded_inwards(high, low)
        )
        self._op("Reshape", x, [-1, *spaces.action.shape], output="action")

    def model(self) -> Any:
        self._actions()
        helper, acting = self._onnx.helper, self._policy._acting

        def batched(name: str, dtype: str, shape: tuple[int, ...]) -> Any:
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape]
            )

        inputs = [
            batched(input_name(part), _input_type(part), part.shape) for part in acting.spaces.parts
        ]
        outputs = [batched("action", "float32", acting.spaces.action.shape)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "policy", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="trimtab",
            producer_version=trimtab.__version__,
            doc_string=describe_inputs(self._policy),
        )
        preprocessing = {name: getattr(acting.config, name) for name in _PREPROCESSING}
        helper.set_model_props(model, {"preprocessing": json.dumps(preprocessing)})
        self._onnx.checker.check_model(model)
        return model


def _rounded_inwards(bound: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A bound in float32, never outside a float64 space that has any float32 inside it."""
    rounded = bound.astype(np.float32)
    outside = (rounded - bound) * (other - bound) < 0
    return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded)
