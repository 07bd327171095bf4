"""Writes a policy as an ONNX graph: raw observations in, actions in the environment's units out."""

import json
import os
from pathlib import Path
from typing import Any

import trimtab
from trimtab import backend
from trimtab.agents.policy import Policy, PolicySpec
from trimtab.envs import atari, cautions
from trimtab.errors import UsageError
from trimtab.loading import as_policy
from trimtab.outputs.onnx.actions import write_action
from trimtab.outputs.onnx.graph import Graph
from trimtab.outputs.onnx.network import actor_outputs, input_name
from trimtab.paths import as_path
from trimtab.runs import files
from trimtab.spaces import ActionGrid

OPSET, IR_VERSION = 17, 8
_PREPROCESSING = ("pixels", "image_size", "action_repeat", "frame_stack", "stack_repeats")


def export(policy: Policy | str | os.PathLike[str], path: str | os.PathLike[str]) -> Path:
    """Write the deterministic policy as ONNX, with its normaliser and action scaling.

    Each part of the observation is an input with a batch axis. The output is `action`.
    """
    path = as_path(path)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The exported file's name must end in .onnx; got {path}.")
    policy = as_policy(policy)
    if policy._spec.network is not None:
        raise UsageError(
            "Only the built-in networks can be exported, and this policy has a custom one."
        )
    if (env := policy._spec.env).get(caution := cautions.Caution.NORMALIZED_OBSERVATIONS):
        cautions.announce(caution, env["name"])
    files.write(path, _model(policy).SerializeToString())
    return path


def _signature(spec: PolicySpec) -> list[tuple[str, str, tuple[int, ...]]]:
    """The name, type and shape of each input, and last of the output."""
    spaces = spec.spaces
    inputs = [
        (input_name(part), "int64" if part.kind == "discrete" else part.dtype, part.shape)
        for part in spaces.parts
    ]
    dtype = "int64" if isinstance(spaces.action, ActionGrid) else "float32"
    return [*inputs, ("action", dtype, spaces.action.shape)]


def describe_inputs(policy: Policy) -> str:
    """What a program that runs the export has to feed it."""
    config = policy._spec.config
    lines = [
        f"{'output' if name == 'action' else 'input'} {name}: {dtype} "
        f"[{', '.join(['batch', *map(str, shape)])}]"
        for name, dtype, shape in _signature(policy._spec)
    ]
    if policy._spec.env.get("atari"):
        lines.append(atari.DESCRIPTION)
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


def _model(policy: Policy) -> Any:
    op, spec = Graph(), policy._spec
    architecture = spec.model.networks.architectures["actor"]
    outputs = actor_outputs(op, spec.spaces, architecture, backend.to_numpy(policy._actor))
    write_action(op, spec.model, spec.spaces.action, outputs)
    helper = op.onnx.helper
    *inputs, output = (
        helper.make_tensor_value_info(name, op.type(dtype), ["batch", *shape])
        for name, dtype, shape in _signature(spec)
    )
    model = helper.make_model(
        helper.make_graph(op.nodes, "policy", inputs, [output], op.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="trimtab",
        producer_version=trimtab.__version__,
        doc_string=describe_inputs(policy),
    )
    preprocessing = {name: getattr(spec.config, name) for name in _PREPROCESSING}
    preprocessing["atari"] = bool(spec.env.get("atari"))
    helper.set_model_props(model, {"preprocessing": json.dumps(preprocessing)})
    op.onnx.checker.check_model(model)
    return model
