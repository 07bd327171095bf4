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
        """The argument for `exchange`. The compiled call must end before this object is freed."""
        # The mailbox is not freed at exit, when a call may still be using it.
        weakref.finalize(self, self._library.trimtab_delete_mailbox, self._pointer).atexit = False

    def post(self, message: bytes) -> bool:
        """Queue a message. Returns True if no compiled call is running, so one must be started."""
        return self._library.trimtab_post(self._pointer, message, len(message))

    def collect(self, size: int) -> bytes | None:
        """Wait for all messages to be handled and return the last reply, or None on a timeout."""
        reply = ctypes.create_string_buffer(size)
        return reply.raw if self._library.trimtab_collect(self._pointer, reply, size) else None

    def close(self) -> None:
        self._library.trimtab_close(self._pointer)


def exchange(address: Array, reply: Any, message: Any) -> tuple[Array, Any]:
    """In compiled code, send `reply`. Returns (whether more came, arrays shaped like `message`)."""
    return call("exchange", (address, reply), (jax.ShapeDtypeStruct((), bool), message))
