"""What is running and how long is left: one live line on a terminal, and a line a step elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from scalelab.report.console import console


def minutes(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


class Progress:
    def __init__(self, expected_s: float = 0, plain_every_s: float = 30) -> None:
        """Where there is no terminal, a long step gets another line every `plain_every_s`."""
        self._total_s, self._plain_every_s = expected_s, plain_every_s
        self._done_s = self._took_s = 0.0
        self._console = console(stderr=True)
        self._live: Live | None = None
        self._made_at, self.loaded_s = time.monotonic(), 0.0

    @property
    def time_spent(self) -> str:
        spent_s = time.monotonic() - self._made_at
        return f"This took {minutes(spent_s)}, {self.loaded_s / spent_s:.0%} of it under load."

    def extend(self, expected_s: float) -> None:
        self._total_s += expected_s

    @contextmanager
    def step(self, label: str, expected_s: float = 0, until: float | None = None) -> Iterator[None]:
        """Work that has a time limit, and no known length, gives that limit as `until`, on the monotonic clock."""
        self._until = until
        self._label, self._step_s = label, expected_s
        self._began_at = self._drawn_at = time.monotonic()
        try:
            if self._console.is_terminal:
                with Live(self._line(), console=self._console, auto_refresh=False, transient=True) as self._live:
                    yield
            else:
                self._console.print(self._line())
                yield
        finally:
            self._live = None
            self._done_s += expected_s
            # A step of unknown length, such as a build, says nothing about the others.
            self._took_s += time.monotonic() - self._began_at if expected_s else 0

    def tick(self, so_far: Callable[[], str] = str) -> None:
        if time.monotonic() - self._drawn_at < (1 if self._live else self._plain_every_s):
            return
        self._drawn_at = time.monotonic()
        line = Text.assemble(self._line(), " ", so_far(), style="dim")
        if self._live:
            self._live.update(line, refresh=True)
        else:
            self._console.print(line)

    def _line(self) -> Text:
        if self._until is not None:
            return Text(f"{self._label} (at most {minutes(max(0, self._until - time.monotonic()))} left)", style="dim")
        if not self._total_s:
            return Text(self._label, style="dim")
        pace = self._took_s / self._done_s if self._done_s else 1
        left_s = (self._total_s - self._done_s) * pace - min(time.monotonic() - self._began_at, self._step_s * pace)
        return Text(f"{self._label} (about {minutes(max(0, left_s))} left)", style="dim")
