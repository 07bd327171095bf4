"""Packs a step's inputs to a compiled call into one message of bytes, and likewise the reply."""

import struct
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.kernels.mailbox import exchange
from trimtab.packing import as_words, byte_size, from_bytes, to_bytes
from trimtab.spaces import Spaces
from trimtab.types import Array, Observations, Transitions


class Messages:
    """For `size` environments and blocks of `length` steps. The host keeps the carry as bytes."""

    def __init__(self, spaces: Spaces, size: int, length: int, numbers: Array, carry: Any):
        flags, observations = np.zeros(size, bool), spaces.zeros(size)
        actions, rewards = np.zeros((size, spaces.action.size), np.float32), np.zeros(size, "f")
        self.no_step = Transitions(observations, actions, rewards, observations, *[flags] * 3)
        self._padding, self._length = to_bytes(self.no_step), length
        self._act = list(numbers), carry, observations, flags, np.False_
        self._learn = list(numbers), np.float32(0), np.int32(0)
        self._both = (2, *actions.shape)  # The actions and the draws.
        self._nans_at = 2 * actions.nbytes
        self.act_size = byte_size(self._act)
        self.learn_size = byte_size(self._learn) + length * len(self._padding)
        self.reply_size = self._nans_at + 4 + byte_size(carry)

    def act(
        self, numbers: Array, carry: bytes, observations: Observations, first: Array, random: bool
    ) -> bytes:
        return to_bytes((numbers, carry, observations, first, bytes([random])))

    def read_act(self, message: Array) -> Any:
        return from_bytes(self._act, message)

    def reply(self, actions: Array, draws: Array, carry: Any) -> Array:
        return as_words((actions, draws, jnp.isnan(actions).sum(dtype=np.int32), carry))

    def read_reply(self, reply: bytes) -> tuple[np.ndarray, np.ndarray, bool, bytes]:
        """The actions, the raw samples, whether the actions are free of NaN, and the carry."""
        both, at = np.ndarray(self._both, np.float32, reply), self._nans_at
        return both[0], both[1], not any(reply[at : at + 4]), reply[at + 4 :]

    def learn(self, numbers: Array, pace: float, steps: Sequence[Transitions]) -> bytes:
        padding = self._padding * (self._length - len(steps))
        return to_bytes((numbers, struct.pack("fi", pace, len(steps)), steps, padding))

    def read_learn(self, message: Array) -> tuple[Array, Array, Array, Transitions]:
        """The numeric settings, the learning-rate factor, the number of steps, and the block."""
        block = message[byte_size(self._learn) :].reshape(self._length, -1)
        return *from_bytes(self._learn, message), from_bytes(self.no_step, block)

    def request(
        self, updates: int, due: int, to_learn: bytes | None, to_act: bytes | None
    ) -> bytes:
        """A mailbox request: both messages, one of them blank. A block here is a single step."""
        head = struct.pack("ii?", updates, due, to_act is not None)
        return head + (to_learn or bytes(self.learn_size)) + (to_act or bytes(self.act_size))

    def next_request(self, mailbox: Array, reply: Array) -> Any:
        """Whether a request came, its update counts, whether to act, and its parsed messages."""
        block = jax.tree.map(lambda x: x[None], self.no_step)
        layout = np.int32(0), np.int32(0), np.False_, (*self._learn, block), self._act
        more, (updates, due, acts, to_learn, to_act) = exchange(mailbox, reply, layout)
        return more, (updates, due), acts, to_learn, to_act
