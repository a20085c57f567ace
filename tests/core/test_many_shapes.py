"""A process may meet any number of shapes: compiled programs are kept, but only so many."""

import collections
import gc
import sys

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core import compiled
from support.devices import AUTO, line, place
from support.matrices import gaussian, positive_definite
from support.ratios import assert_solution


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    """The other tests' programs stay where they are."""
    monkeypatch.setattr(compiled._cache, "_functions", collections.OrderedDict())
    monkeypatch.setattr(compiled._cache, "_others_mappings", 0)
    gc.collect()


@pytest.fixture
def compilations():
    events = []

    def note(event, *_, **__):
        events.extend([event] * (event == compiled._COMPILATION))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield events
    jax.monitoring.unregister_event_duration_listener(note)


def live_programs():
    return len(jax.devices()[0].client.live_executables())


def solve(size):
    a, b = positive_definite(size), gaussian((size,))
    assert_solution(a, jaxmg.potrs(a, b), b)


def sharded(size):
    return place(positive_definite(2 * size), line(2, AUTO), P("x"))


CALLS = {
    "factor": lambda n: jaxmg.potrf(sharded(n), 2, backend="xla").solve(np.ones(2 * n)),
    "vjp": lambda n: jax.vjp(lambda a: jaxmg.potrf(a).logdet(), sharded(n))[1](np.float64(1)),
    "vmap": lambda n: jax.vmap(lambda a: jaxmg.potrf(a).logdet())(np.ones((n, 1, 1))),
    "chain": lambda n: jaxmg.linear_recurrence(np.ones(n), np.ones(n), 1.0, line(2)),
    "from one device": lambda n: jaxmg.block_to_cyclic(jax.device_put(np.eye(n)), 2, line(2)),
    "from another mesh": lambda n: jaxmg.block_to_cyclic(sharded(3 * n + 1), 2, line(3)),
}


@pytest.mark.one_case
@pytest.mark.quick
@pytest.mark.parametrize("name", CALLS)
def test_no_program_outlives_the_cache(name):
    def left_after(size):
        jax.block_until_ready(CALLS[name](size))
        compiled._cache._keep_newest(0)
        gc.collect()
        return live_programs()

    assert left_after(3) >= left_after(5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows the mappings")
def test_a_program_shows_in_the_count_of_mappings():
    before = compiled.count_mappings()
    solve(2)
    assert before < compiled.count_mappings() < compiled.mapping_limit()


def test_the_functions_are_counted(monkeypatch, compilations):
    monkeypatch.setattr(compiled, "_MOST_FUNCTIONS", 4)
    before = live_programs()
    for size in range(2, 5):
        solve(size)
    gc.collect()
    assert live_programs() <= before + 2
    compilations.clear()
    solve(2)
    assert len(compilations) == 1


@pytest.mark.slow
def test_the_mappings_are_counted_and_the_newest_programs_stay(monkeypatch, compilations):
    """The batches all belong to one function."""
    before, used = live_programs(), []
    monkeypatch.setattr(compiled, "count_mappings", lambda: 100 * (live_programs() - before))
    monkeypatch.setattr(compiled, "mapping_limit", lambda: 400)
    for count in range(2, 8):
        a, b = np.stack([positive_definite(3)] * count), gaussian((3,))
        assert_solution(a[0], np.asarray(jax.vmap(jaxmg.potrs, (0, None))(a, b))[-1], b)
        used.append(compiled.count_mappings())
    assert max(used) == 400

    compilations.clear()
    for size in (4, 5) * 3:
        solve(size)
    assert len(compilations) == 2


def test_mappings_that_are_not_ours_cause_a_warning_and_no_thrashing(monkeypatch, compilations):
    monkeypatch.setattr(compiled, "count_mappings", lambda: 950)
    monkeypatch.setattr(compiled, "mapping_limit", lambda: 1000)
    monkeypatch.setattr(compiled._cache, "_may_have_grown", True)
    with pytest.warns(RuntimeWarning, match=r"950 memory mappings.*jax\.clear_caches"):
        solve(2)
    for size in (3, 2) * 3:
        solve(size)
    assert len(compilations) == 2
