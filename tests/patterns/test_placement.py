from collections import Counter
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_time import Clock
from scalelab_service.patterns.hash_ring import HashRing
from scalelab_service.patterns.key_splitting import KeySplitting
from scalelab_service.patterns.local_cache import LocalCache
from scalelab_service.patterns.ttl_jitter import jittered_ttl_s

KEYS = [f"product:{n}" for n in range(1000)]


@given(st.lists(st.text(min_size=1, max_size=5), min_size=2, max_size=5, unique=True))
def test_a_new_node_takes_about_its_share_and_no_other_key_moves(names):
    before, after = (HashRing({name: name for name in some}) for some in (names[:-1], names))
    moved = [key for key in KEYS if before.node_for(key) != after.node_for(key)]
    assert {after.node_for(key) for key in moved} == {names[-1]}
    assert len(moved) / len(KEYS) == pytest.approx(1 / len(names), rel=0.35)


def test_a_hot_key_is_read_from_every_shard_and_written_to_all_of_them():
    splitting = KeySplitting({"hot"}, [1, 2, 3, 4], lambda key: 3, Random(1))
    assert min(Counter(splitting.for_read("hot") for _ in range(1000))[shard] for shard in (1, 2, 3, 4)) > 200
    assert (splitting.for_write("hot"), splitting.for_write("cold"), splitting.for_read("cold")) == (
        [1, 2, 3, 4],
        [3],
        3,
    )


@given(st.floats(0.1, 1), st.integers())
def test_jitter_spreads_lifetimes_and_keeps_their_mean(jitter, seed):
    random = Random(seed)
    ttls = [jittered_ttl_s(10, jitter, random) for _ in range(1000)]
    assert (
        10 * (1 - jitter) <= min(ttls) < 10 * (1 - jitter / 2) < 10 * (1 + jitter / 2) < max(ttls) <= 10 * (1 + jitter)
    )
    assert fmean(ttls) == pytest.approx(10, rel=0.1)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("abcde"), st.sampled_from([0, 0.5, 2])), max_size=60))
def test_the_local_cache_holds_the_most_recently_used_and_nothing_past_its_age(steps):
    clock, model = Clock(), {}
    cache = LocalCache(3, 3, clock)
    for serial, (put, key, wait_s) in enumerate(steps):
        clock.now += wait_s
        if put:
            cache.put(key, serial, read_at=clock.now - 1)
            model.pop(key, None)
            model = dict([*model.items(), (key, (serial, clock.now + 2))][-3:])
        elif key in model and clock.now < model[key][1]:
            model[key] = model.pop(key)
            assert cache.get(key) == model[key][0]
        else:
            assert cache.get(key) is None
        assert len(cache) <= 3
