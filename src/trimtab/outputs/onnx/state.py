"""The part of the graph that does what a `Window` does, with its state as one row of floats.

The row's first value is 1 once an episode has begun, so a row of zeros starts a new episode.
"""

from collections.abc import Mapping

from trimtab.outputs.onnx.graph import Graph
from trimtab.window import ACTIONS, MEMORY, Window

STATE, NEXT_STATE = "state", "next_state"


def state_size(window: Window) -> int:
    return sum(kept.size for kept in window.state.values()) + bool(window.state)


def view(op: Graph, window: Window, given: Mapping[str, str]) -> dict[str, str]:
    """The values of each part that the networks see."""
    seen, start = dict(given), 1
    for name, zeros in window.state.items():
        seen[name], start = op.columns(STATE, start, zeros.size), start + zeros.size
        if stack := window.stacks.get(name):
            axis, shape = stack.part.step_axis, zeros.shape[1:]
            new = op("Reshape", op.cast(given[name], "float32"), [-1, *stack.shape(1)])
            begun = op("Reshape", op.columns(STATE, 0, 1), [-1, *(1,) * len(shape)])
            padding = op("Concat", *[new] * (stack.steps - 1), axis=axis)
            kept = op("Reshape", seen[name], [-1, *shape])
            kept = op("Where", op.cast(begun, "bool"), kept, padding)
            joined = op("Concat", kept, new, axis=axis)
            seen[name] = op.cast(joined, "int64") if stack.part.kind == "discrete" else joined
    return seen


def write_next_state(
    op: Graph, window: Window, seen: Mapping[str, str], actions: str, memory: str | None
) -> None:
    columns = [op("Max", op.columns(STATE, 0, 1), 1.0)]
    for name, zeros in window.state.items():
        if stack := window.stacks.get(name):
            axis = stack.part.step_axis
            later = op(
                "Slice", seen[name], [stack.shape(1)[axis]], [stack.part.shape[axis]], [axis]
            )
            columns.append(op("Flatten", op.cast(later, "float32"), axis=1))
        elif name == ACTIONS and (code := window.code):
            values, width = op("Gather", actions, code.columns, axis=1), len(code.columns)
            scaled = op("Clip", op("Add", op("Mul", values, code.gains), code.shifts), -1.0, 1.0)
            chosen = op(
                "Mul",
                op.cast(op("Equal", values, code.choices), "float32"),
                1.0 * (code.choices >= 0),
            )
            both = op("Concat", seen[name], op("Add", scaled, chosen), axis=1)
            columns.append(op.columns(both, width, zeros.size))
        elif name == MEMORY and memory:
            columns.append(memory)
    op("Concat", *columns, axis=1, output=NEXT_STATE)
