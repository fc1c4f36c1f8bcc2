"""Key splitting: a key too hot for one shard gets a copy on each. Reads pick any copy; a write must reach them all."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from random import Random


@dataclass(frozen=True)
class KeySplitting[T]:
    hot_keys: Collection[str]
    shards: Sequence[T]
    home_of: Callable[[str], T]
    random: Random

    def for_read(self, key: str) -> T:
        return self.random.choice(self.shards) if key in self.hot_keys else self.home_of(key)

    def for_write(self, key: str) -> Sequence[T]:
        return self.shards if key in self.hot_keys else [self.home_of(key)]
