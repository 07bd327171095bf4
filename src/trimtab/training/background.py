"""The thread on which a learner updates while its caller goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from trimtab.kernels import library


class Background:
    """Jobs run in order. Until somebody waits for them, the kernels keep off `spared` cores."""

    def __init__(self, spared: int):
        self._spared = spared
        self._thread = ThreadPoolExecutor(1, "trimtab-learner")
        self._last: Future[None] | None = None
        self._awaited = True

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def start(self, job: Callable[[], None]) -> None:
        if self._spared:
            library.use_cores(self._spared)
        self._submit(job)

    def run(self, job: Callable[[], None]) -> None:
        """Ctrl-C cannot fall into the job here, as it can on the main thread."""
        self._submit(job)
        self.wait()

    def _submit(self, job: Callable[[], None]) -> None:
        self._awaited, self._last = False, None  # It stays None if Ctrl-C falls into `submit`.
        self._last = self._thread.submit(job)

    def wait(self) -> None:
        if not self._awaited:
            if self._spared:
                library.use_cores()
            (self._last or self._thread.submit(lambda: None)).result()
            self._awaited = True

    def close(self) -> None:
        self._thread.shutdown()
