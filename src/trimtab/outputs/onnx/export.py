"""Writes a policy as an ONNX graph: raw observations in, actions in the environment's units out."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import trimtab
from trimtab import backend, masks
from trimtab.action_spaces import ActionGrid, leaves
from trimtab.agents.policy import Policy, PolicySpec
from trimtab.envs import atari, cautions
from trimtab.errors import UsageError
from trimtab.loading import as_policy
from trimtab.outputs.onnx import state
from trimtab.outputs.onnx.actions import output_name, write_action
from trimtab.outputs.onnx.graph import Graph
from trimtab.outputs.onnx.network import actor_outputs
from trimtab.paths import as_path
from trimtab.runs import files

OPSET, IR_VERSION = 17, 8
_PREPROCESSING = ("pixels", "image_size", "action_repeat", "frame_stack", "stack_repeats")


def export(
    policy: Policy | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    stack_frames: bool = False,
) -> Path:
    """Write the deterministic policy as ONNX, and return the file's path.

    The graph includes the normaliser and the action scaling. Each part of the observation is an
    input with a batch axis. The output is `action`. A policy with a history or a recurrent state
    also takes `state` and returns `next_state`.

    Args:
        policy: A `Policy`, or the path of a run folder or a policy file.
        path: The file to write. Its name must end in `.onnx`.
        stack_frames: Make the graph take only the newest frames, and keep earlier ones in `state`.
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
    files.write(path, _model(policy, stack_frames).SerializeToString())
    return path


Tensor = tuple[str, str, tuple[int, ...]]  # The name, the type, and the shape after the batch axis.


class _Signature:
    def __init__(self, spec: PolicySpec, stack_frames: bool):
        self.given = spec.per_step if stack_frames else spec.sensed
        self.window = spec.window(self.given, 1)
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = [
            (output_name(path), "int64" if isinstance(one, ActionGrid) else "float32", one.shape)
            for path, one in leaves(spec.spaces.action)
        ]
        ours: list[Tensor] = []
        if self.given.has_mask_beside:
            ours.append((masks.NAME, "bool", (self.given.mask_size,)))
        if size := state.state_size(self.window):
            ours.append((state.STATE, "float32", (size,)))
            self.outputs.append((state.NEXT_STATE, "float32", (size,)))
        taken = {name for name, _, _ in (*self.outputs, *ours)}
        for part in self.given.parts:  # An observation may well have a part called `state`.
            name = f"observation/{part.name}" if part.name in taken else part.name
            self.inputs.append(
                (name, "int64" if part.kind == "discrete" else part.dtype, part.shape)
            )
        self.inputs += ours


def describe_inputs(policy: Policy, stack_frames: bool) -> str:
    """What a program that runs the export has to feed it."""
    config, signature = policy._spec.config, _Signature(policy._spec, stack_frames)
    lines = [
        f"{kind} {name}: {dtype} [{', '.join(['batch', *map(str, shape)])}]"
        for kind, tensors in (("input", signature.inputs), ("output", signature.outputs))
        for name, dtype, shape in tensors
    ]
    if signature.given.has_mask_beside:
        lines.append(f"{masks.NAME} may be left out, and then every action is allowed.")
    if signature.window.state:
        lines.append(
            "Feed zeros as state at an episode's first step, and then the last next_state."
        )
    if policy._spec.env.get("atari"):
        lines.append(atari.DESCRIPTION)
    if config.pixels:
        when = "every repeat of " if config.stack_repeats else ""
        lines.append(
            f"Frames are RGB, area-averaged to {config.image_size}×{config.image_size}: one for "
            f"{when}each of the last {config.frame_stack} action(s), oldest first along the last "
            "axis. A reset's frame fills all."
        )
    if signature.given != policy._spec.sensed:
        lines.append("Feed only the newest action's frames: the state holds the others.")
    if config.action_repeat > 1:
        lines.append(f"Apply each action {config.action_repeat} times.")
    return "\n".join(lines)


def _model(policy: Policy, stack_frames: bool) -> Any:
    op, spec, signature = Graph(), policy._spec, _Signature(policy._spec, stack_frames)
    names = zip(signature.given.parts, signature.inputs, strict=False)
    seen = state.view(op, signature.window, {part.name: name for part, (name, _, _) in names})
    parts, actor = spec.seen.without(spec.config.critic_only).parts, backend.to_numpy(policy._actor)
    found, memory = actor_outputs(op, parts, seen, spec.model.networks, actor)
    actions = write_action(op, spec.model, found, masks.NAME if spec.spaces.mask else None)
    if spec.spaces.has_mask_beside:  # An input with an initialiser is an optional one.
        everything = np.ones((1, spec.spaces.mask_size), bool)
        op.constants.append(op.onnx.numpy_helper.from_array(everything, masks.NAME))
    if signature.window.state:
        state.write_next_state(op, signature.window, seen, actions, memory)
    helper = op.onnx.helper
    inputs, outputs = (
        [
            helper.make_tensor_value_info(name, op.type(kind), ["batch", *shape])
            for name, kind, shape in tensors
        ]
        for tensors in (signature.inputs, signature.outputs)
    )
    model = helper.make_model(
        helper.make_graph(op.nodes, "policy", inputs, outputs, op.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="trimtab",
        producer_version=trimtab.__version__,
        doc_string=describe_inputs(policy, stack_frames),
    )
    preprocessing = {name: getattr(spec.config, name) for name in _PREPROCESSING}
    preprocessing["atari"] = bool(spec.env.get("atari"))
    if stack_frames:
        preprocessing["stack_frames"] = True
    helper.set_model_props(model, {"preprocessing": json.dumps(preprocessing)})
    op.onnx.checker.check_model(model)
    return model
