"""Shows an evaluation in a window."""

import contextlib
import functools
import os
from collections.abc import Iterator

import numpy as np

from trimtab.agents.policy import Policy
from trimtab.envs import rendering
from trimtab.envs.source import Source
from trimtab.errors import UsageError, import_extra
from trimtab.outputs.camera import AddFrame, Enough, Episodes, show
from trimtab.text import printable
from trimtab.types import Evaluation

_RATE, _SMALLEST_SIDE = 60, 400


def watch(policy: Policy, source: Source, episodes: Episodes) -> Evaluation | None:
    """None if the window was closed before the end."""
    if not rendering.has_display():
        raise UsageError("There is no display for a window. Record a video with --video.")
    return show(policy, source, episodes, functools.partial(_window, source.name), _RATE)


@contextlib.contextmanager
def _window(title: str, rate: float) -> Iterator[AddFrame]:
    """Open our own window, since a policy on pixels needs the environment to render arrays."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # SDL would draw with OpenGL, and take the current context from under a simulator.
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
    pygame = import_extra("pygame", "video")
    clock = pygame.time.Clock()

    def add(frame: np.ndarray) -> None:
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        picture = pygame.transform.scale_by(picture, max(1, _SMALLEST_SIDE // max(frame.shape)))
        window = pygame.display.get_surface()
        if window is None or window.get_size() != picture.get_size():
            window = pygame.display.set_mode(picture.get_size())
            pygame.display.set_caption(printable(title))
        window.blit(picture, (0, 0))
        pygame.display.flip()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                raise Enough
        clock.tick(rate)

    try:
        pygame.display.init()
    except pygame.error as error:
        raise UsageError(f"Cannot open a window: {error}. Record a video with --video.") from error
    try:
        yield add
    finally:
        pygame.display.quit()
