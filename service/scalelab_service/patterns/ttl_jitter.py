"""TTL jitter: entries that were filled together should not expire together."""

from random import Random


def jittered_ttl_s(ttl_s: float, jitter: float, random: Random) -> float:
    """Spread lifetimes evenly over ttl_s ± jitter x ttl_s. The mean, and so the hit rate, stays as it was."""
    return ttl_s * random.uniform(1 - jitter, 1 + jitter)
