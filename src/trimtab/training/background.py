"""The thread on which a learner updates while its caller goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from trimtab.kernels import library


class Background:
    """Runs jobs in order. The kernels leave `spared` cores free until `wait` is called."""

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
        """Run a job and wait. Ctrl-C cannot interrupt it here, as it could on the main thread."""
        self._submit(job)
        self.wait()

    def _submit(self, job: Callable[[], None]) -> None:
        self._awaited, self._last = False, None  # It stays None if Ctrl-C interrupts `submit`.
        self._last = self._thread.submit(job)

    def wait(self) -> None:
        if not self._awaited:
            if self._spared:
                library.use_cores()
            (self._last or self._thread.submit(lambda: None)).result()
            self._awaited = True

    def close(self) -> None:
        self._thread.shutdown()
