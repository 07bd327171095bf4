"""Where a learner's arrays stay between steps, and how the compiled calls reach them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.compiled import CompiledAgent
from trimtab.agents.interface import State
from trimtab.kernels.mailbox import Mailbox
from trimtab.packing import Packed, pack, unpack
from trimtab.training.background import Background

_MOST_WAITING = 4  # The limit on queued requests, for a user's loop that observes and never acts.


class Device(Protocol):
    """`Direct`, `Server`, or a group's `Lane`."""

    def put(self, compiled: CompiledAgent, training: Any) -> None:
        """Take a training state from the host. `compiled` answers the requests that follow."""

    def get(self) -> Any:
        """The training state. Its arrays on the device are valid until the next `learn`."""

    def buffer(self) -> contextlib.AbstractContextManager[Any]: ...

    def change_buffer(self, change: Callable[[Any], Any]) -> None: ...

    def act(self, updates: int, message: bytes) -> bytes: ...

    def learn(self, updates: int, due: int, message: bytes) -> None: ...

    def close(self) -> None: ...


def act_with(compiled: CompiledAgent, actor: Any, message: bytes) -> bytes:
    return np.asarray(compiled.act(actor, np.frombuffer(message, np.uint8))).tobytes()


def unpacked(compiled: CompiledAgent, training: Packed) -> Any:
    return unpack(compiled.template, [*backend.to_numpy(training[:2]), *training[2:]])


class Direct:
    """Makes one compiled call for each request."""

    _buffer: Any = None

    def put(self, compiled: CompiledAgent, training: Any) -> None:
        self._compiled, actor = compiled, compiled.model.policy_weights(training.weights)
        self._training, self._actor = jax.device_put((pack(training, np), actor), may_alias=False)

    def get(self) -> Any:
        return unpacked(self._compiled, self._training)

    @contextlib.contextmanager
    def buffer(self) -> Iterator[Any]:
        yield self._buffer

    def change_buffer(self, change: Callable[[Any], Any]) -> None:
        self._buffer = change(self._buffer)

    def act(self, updates: int, message: bytes) -> bytes:
        return act_with(self._compiled, self._actor, message)

    def learn(self, updates: int, due: int, message: bytes) -> None:
        inputs = np.array([updates, due], np.int32), np.frombuffer(message, np.uint8)
        self._training, self._buffer, self._actor = self._compiled.learn(due)(
            self._training, self._buffer, *inputs
        )

    def close(self) -> None:
        """No call outlasts its request."""


class Server:
    """One long-running compiled call, on a thread, serves all requests. It is for single steps on
    the native kernels, where a call per step would take 50% longer. `learn` returns at once."""

    def __init__(self) -> None:
        self._mailbox, self._thread = Mailbox(), Background(spared=0)
        self._state, self._waiting = State(None, None), 0

    def put(self, compiled: CompiledAgent, training: Any) -> None:
        self._state = self._at_rest()._replace(training=jax.device_put(training, may_alias=False))
        self._compiled = compiled

    def get(self) -> Any:
        return self._at_rest().training

    @contextlib.contextmanager
    def buffer(self) -> Iterator[Any]:
        yield self._at_rest().buffer

    def change_buffer(self, change: Callable[[Any], Any]) -> None:
        buffer = change(self._at_rest().buffer)  # `change` may call `put`, which sets `_state`.
        self._state = self._state._replace(buffer=buffer)

    def act(self, updates: int, message: bytes) -> bytes:
        self._post(self._compiled.messages.request(updates, 0, None, message))
        return self._collect(self._compiled.messages.reply_size)

    def learn(self, updates: int, due: int, message: bytes) -> None:
        if self._waiting >= _MOST_WAITING:
            self._collect(0)
        self._post(self._compiled.messages.request(updates, due, message, None))

    def close(self) -> None:
        self._mailbox.close()
        self._thread.close()

    def _post(self, request: bytes) -> None:
        self._waiting += 1
        if self._mailbox.post(request):
            self._thread.start(self._serve)

    def _serve(self) -> None:
        served = self._compiled.serve(self._state, self._mailbox.address)
        self._state = jax.block_until_ready(served)

    def _collect(self, size: int) -> bytes:
        while (reply := self._mailbox.collect(size)) is None:
            if not self._thread.busy:
                self._thread.wait()  # It raises the call's error.
                if (reply := self._mailbox.collect(size)) is not None:
                    break
                self._thread.start(self._serve)  # Ctrl-C came after a post, before the call began.
        self._waiting = 0
        return reply

    def _at_rest(self) -> State:
        self._collect(0)
        self._mailbox.close()
        self._thread.wait()
        return self._state
