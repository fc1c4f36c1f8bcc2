"""Backoff with full jitter: wait a random time, up to a ceiling that doubles, so that retries come in no waves."""

from dataclasses import dataclass
from random import Random


@dataclass(frozen=True)
class Backoff:
    base_s: float
    cap_s: float
    random: Random

    def delay_s(self, failures: int, retry_after_s: float = 0) -> float:
        """The jitter comes on top of what the server asked for, or all who were told to wait would return together."""
        ceiling_s = min(self.cap_s, self.base_s * 2 ** min(failures - 1, 30))
        return retry_after_s + self.random.uniform(0, ceiling_s)
