"""A window on the screen."""

import os
from time import monotonic, sleep

from PIL import Image

from rainbowx.errors import InputError

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame


class WindowClosed(Exception):
    """The user has closed the window, or pressed Esc."""


def require_display(remedy: str) -> None:
    """Raise InputError if there is no screen, in which case SDL would silently draw to memory."""
    try:
        pygame.display.init()
    except pygame.error as error:
        raise InputError(f"No window can be opened: {error}. {remedy}") from None
    unseen = pygame.display.get_driver() in ("offscreen", "dummy")
    if unseen and not os.environ.get("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise InputError(f"There is no display to open a window on. {remedy}")


class VideoWindow:
    """It opens with its first picture. With `fps`, `show` waits to keep that pace."""

    def __init__(self, title: str, fps: float | None = None) -> None:
        self._title = title
        self._period_seconds = 1 / fps if fps else 0.0
        self._due = 0.0

    def show(self, image: Image.Image) -> None:
        """Raises WindowClosed if the user has closed the window."""
        # Gymnasium's environments shut pygame down when they close, so it may need to reopen.
        if pygame.display.get_surface() is None:
            pygame.display.init()
            pygame.display.set_caption(self._title)
            pygame.display.set_mode(image.size, pygame.RESIZABLE)
        for event in pygame.event.get():
            escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
            if escape or event.type == pygame.QUIT:
                raise WindowClosed
        screen = pygame.display.get_surface()
        assert screen is not None
        picture = pygame.image.frombytes(image.tobytes(), image.size, "RGB")
        place = picture.get_rect().fit(screen.get_rect())
        screen.fill("black")
        screen.blit(pygame.transform.scale(picture, place.size), place)
        sleep(max(0.0, self._due - monotonic()))
        self._due = monotonic() + self._period_seconds
        pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()
