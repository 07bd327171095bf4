"""Both ends of kernels/mailbox.h, through which one compiled call takes many inputs."""

import ctypes
import weakref
from typing import Any

import jax
import numpy as np

from trimtab.kernels.calls import call
from trimtab.kernels.library import library
from trimtab.types import Array


class Mailbox:
    def __init__(self) -> None:
        self._library = library()
        self._pointer = self._library.trimtab_new_mailbox()
        self.address = np.array([self._pointer], np.uint64).view(np.uint32)
        """For `exchange`. The call must end before this object does."""
        # At exit, a call may still be ending.
        weakref.finalize(self, self._library.trimtab_delete_mailbox, self._pointer).atexit = False

    def post(self, message: bytes) -> bool:
        """Returns whether a call has to be started, since none is serving."""
        return self._library.trimtab_post(self._pointer, message, len(message))

    def collect(self, size: int) -> bytes | None:
        """The reply to the last message, once all are done, or None if that takes a while."""
        reply = ctypes.create_string_buffer(size)
        return reply.raw if self._library.trimtab_collect(self._pointer, reply, size) else None

    def close(self) -> None:
        self._library.trimtab_close(self._pointer)


def exchange(address: Array, reply: Any, message: Any) -> tuple[Array, Any]:
    """Inside the call: whether there is a next message, and that, shaped like `message`."""
    return call("exchange", (address, reply), (jax.ShapeDtypeStruct((), bool), message))
