"""The counts of benchmarks/for_h100s.py, on programs for CPUs that also count for themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from hlo.count import Audit, coarse_products
from hlo.overlap import flights, panels_of
from hlo.parse import Array, parse
from hlo.trips import ASSUMED_TRIPS
from jaxmg._core.loops import rarely, usually_once

pytestmark = pytest.mark.quick

DEVICES = 4
WAITING = frozenset({"jaxmg_cuda_waits"})


def work(x):
    """Stands for a handler. Each call adds 1, so the result of a program is their number."""
    return lax.linalg.cholesky(jnp.square(x + 1), symmetrize_input=False)


def audit_and_run(program):
    """The audit of ``program(x, device)``, and how often each device really calls `work`."""
    mesh = jax.sharding.Mesh(jax.devices()[:DEVICES], ("x",))
    mapped = jax.shard_map(
        lambda x: program(x, lax.axis_index("x")),
        mesh=mesh,
        in_specs=P("x"),
        out_specs=P("x"),
        check_vma=False,
    )
    x = jax.device_put(np.zeros((DEVICES, 1)), jax.NamedSharding(mesh, P("x")))
    compiled = jax.jit(mapped).lower(x).compile()
    text = compiled.as_text().replace("lapack_dpotrf_ffi", "jaxmg_cuda_work")
    return Audit(text, DEVICES), np.asarray(compiled(x)).ravel().tolist()


def repeat(begin, end, x):
    return lax.fori_loop(begin, end, lambda _, x: work(x), x)


def fixed(x, device):
    return lax.fori_loop(0, 5, lambda _, x: repeat(0, 3, x), x)


def triangle(x, device):
    return lax.fori_loop(0, 6, lambda i, x: repeat(i + device, 7, x), x)


def negative_quotients(x, device):
    return lax.fori_loop(
        0, 9, lambda i, x: repeat((i - 7) // 3, lax.div(i - 5, 2) + i % 4 - device, x), x
    )


def owned_columns(x, device):
    steps = jnp.arange(5, dtype="int32")
    columns = (DEVICES * steps[:, None] + device) * 5 + steps[None]
    columns = jnp.pad(columns.T.ravel()[::-1], (2, 3), constant_values=40)
    return lax.fori_loop(
        0, 9, lambda i, x: repeat(columns[i] // 16, (columns < 17 * i).sum(dtype="int32"), x), x
    )


def square_roots(x, device):
    return lax.fori_loop(
        0, 9, lambda i, x: repeat(0, jnp.sqrt(jnp.float32(i * device) + 0.5).astype(int), x), x
    )


def doubling(x, device):
    first = device + 1, x
    return lax.while_loop(lambda s: s[0] < 100, lambda s: (2 * s[0], work(s[1])), first)[1]


def owner_only(x, device):
    return lax.fori_loop(0, 10, lambda i, x: lax.cond(i % DEVICES == device, work, abs, x), x)


def three_ways(x, device):
    x, end = lax.switch(
        device, [lambda: (x, 1), lambda: (work(x), 4), lambda: (repeat(0, 5, x), 2)]
    )
    return repeat(0, end, x)


def until_failure(x, device):
    def step(state):
        return state[0] + 3, repeat(state[0], 8 + device, state[1])

    return lax.while_loop(lambda s: (s[0] < 10) & (s[1][0, 0] >= 0), step, (0, x))[1]


def if_ok(x, device):
    x = lax.cond(x[0, 0] == 0, lambda x: repeat(0, 9 + device, x), work, x)
    return lax.cond(x[0, 0] == 0, work, lambda x: repeat(0, 9 + device, x), x)


@pytest.mark.parametrize(
    "program",
    [
        *(fixed, triangle, negative_quotients, owned_columns, square_roots, doubling),
        *(owner_only, three_ways, until_failure, if_ok),
    ],
)
def test_each_device_makes_the_calls_that_are_counted(program):
    audit, calls = audit_and_run(program)
    assert [audit.cost(device).handler_calls for device in range(DEVICES)] == calls
    assert audit.worst.handler_calls == max(calls)
    assert not audit.assumed


@pytest.mark.parametrize(
    ("program", "syncs"),
    [(fixed, 0), (triangle, sum(7 - i + 1 for i in range(6))), (owner_only, 10), (doubling, 7 + 1)],
)
def test_the_host_waits_for_conditionals_and_for_tests_of_unknown_loops(program, syncs):
    audit, _ = audit_and_run(program)
    assert audit.cost(0).syncs == syncs


def test_a_loop_that_the_data_may_end_is_counted_to_its_own_limit():
    def program(x, device):
        def step(state):
            return state[0] + 1, work(state[1])

        return lax.while_loop(lambda s: (s[1][0, 0] < 3) & (s[0] < 160), step, (0, x))[1]

    audit, calls = audit_and_run(program)
    assert (calls[0], audit.worst.handler_calls, audit.assumed) == (3, 160, [])


@pytest.mark.parametrize(("scope", "trips"), [(rarely, 0), (usually_once, 1)])
def test_a_loop_for_extreme_input_is_counted_as_it_usually_runs(scope, trips):
    def program(x, device):
        with scope():
            return lax.while_loop(lambda x: x[0, 0] < 3, lambda x: repeat(0, 2, x), x)

    audit, _ = audit_and_run(program)
    assert (audit.worst.handler_calls, audit.assumed) == (2 * trips, [])


def test_a_branch_for_extreme_input_is_left_out():
    def with_care(x):
        with rarely():
            return repeat(0, 5, x)

    audit, calls = audit_and_run(lambda x, device: lax.cond(x[0, 0] > 0, with_care, work, x))
    assert audit.worst.handler_calls == max(calls) == 1


@pytest.mark.parametrize(
    ("result", "opcode", "attributes", "is_coarse"),
    [
        ("f32", "dot", "operand_precision={highest,highest}", False),
        ("f32", "dot", "operand_precision={highest,default}", True),
        ("f32", "dot", "lhs_contracting_dims={1}", True),
        ("f64", "dot", "lhs_contracting_dims={1}", False),
        ("c64", "custom-call", 'backend_config={"operand_precision":["HIGHEST","HIGHEST"]}', False),
        ("c64", "custom-call", 'backend_config={"operand_precision":["DEFAULT","DEFAULT"]}', True),
    ],
)
def test_products_below_full_precision_are_found(result, opcode, attributes, is_coarse):
    array, target = f"{result}[8,8]{{1,0}}", 'custom_call_target="__cublas$lt$matmul"'
    text = f"""
%inner (p: {array}) -> {array} {{
  %p = {array} parameter(0)
  ROOT %product = {array} {opcode}(%p, %p), {target * (opcode != "dot")}, {attributes}
}}
ENTRY %main (p: {array}) -> {array} {{
  %p = {array} parameter(0)
  ROOT %fusion = {array} fusion(%p), calls=%inner
}}"""
    assert [each.name for each in coarse_products(parse(text))] == ["product"] * is_coarse


@pytest.mark.parametrize(
    "program",
    [
        lambda x, device: lax.while_loop(lambda x: x[0, 0] < 3, work, x),
        lambda x, device: lax.while_loop(lambda x: (x[0, 0] < 3) & (device < 9), work, x),
        lambda x, device: repeat(0, 3 + x[0, 0].astype(int), x),
    ],
)
def test_a_loop_that_only_the_data_end_is_reported(program):
    audit, _ = audit_and_run(program)
    assert audit.worst.handler_calls == ASSUMED_TRIPS
    assert len(audit.assumed) == 1


# What only the compiler for GPUs emits, cut down to the attributes that matter.
FOR_GPUS = """
HloModule example

%update (p: f64[8,8]) -> (f64[8,8], f64[8,2]) {
  %p = f64[8,8]{1,0} parameter(0)
  %zero = s32[] constant(0)
  %strip = f64[8,2]{1,0} slice(%p), slice={[0:8], [2:4]}
  %written = f64[8,8]{1,0} dynamic-update-slice(%p, %strip, %zero, %zero)
  ROOT %both = (f64[8,8]{1,0}, f64[8,2]{1,0}) tuple(%written, %strip)
}

%one_index (p: f64[8,8]) -> f64[8,8] {
  ROOT %p = f64[8,8]{1,0} parameter(0)
}

%test (p: f64[8,8]) -> pred[] {
  %p = f64[8,8]{1,0} parameter(0)
  ROOT %more = pred[] custom-call(%p), custom_call_target="test"
}

%body (p: f64[8,8]) -> f64[8,8] {
  %p = f64[8,8]{1,0} parameter(0)
  %copy.1 = f64[8,8]{0,1} copy(%p)
  %fusion = (f64[8,8]{1,0}, /*index=1*/f64[8,2]{1,0}) fusion(%copy.1), kind=kLoop, calls=%update
  %a = f64[8,8]{1,0} get-tuple-element(%fusion), index=0
  %b = f64[8,8]{1,0} custom-call(%a), custom_call_target="jaxmg_cuda_waits"
  %c = f64[8,8]{1,0} custom-call(%b), custom_call_target="jaxmg_cuda_queues"
  %d = f64[8,8]{1,0} custom-call(%c), custom_call_target="cusolver_syevd_ffi"
  %e = f64[8,8]{1,0} all-reduce-start(%d), channel_id=1
  %f = f64[8,8]{1,0} all-reduce-done(%e)
  ROOT %while.1 = f64[8,8]{1,0} while(%f), condition=%test, body=%one_index, \
metadata={op_name="jit(f)/scatter-add"}, backend_config={"known_trip_count":{"n":"7"}}
}

ENTRY %main (p: f64[8,8]) -> f64[8,8] {
  %p = f64[8,8]{1,0} parameter(0)
  %copy.2 = f64[8,8]{1,0} copy(%p)
  ROOT %while.2 = f64[8,8]{1,0} while(%copy.2), condition=%test, body=%body, \
backend_config={"known_trip_count":{"n":"10"}}
}
"""


def test_shapes_operands_and_callees_are_read():
    loop = parse(FOR_GPUS).root
    _, copy, fusion, *_ = loop.callees[-1].instructions
    assert (loop.known_trips, copy.arrays) == (10, [Array("f64", (8, 8), (0, 1))])
    assert ([array.bytes for array in fusion.arrays], fusion.operands) == ([512, 128], [copy])
    assert fusion.callees[0].root.name == "both"


def test_text_that_is_not_understood_is_refused():
    with pytest.raises(ValueError, match="Not an HLO instruction"):
        parse(FOR_GPUS.replace("%copy.1 =", "%copy.1 :="))
    with pytest.raises(ValueError, match="no ENTRY"):
        parse(FOR_GPUS.replace("ENTRY ", ""))


def test_libraries_handlers_and_collectives_are_priced():
    assert Audit(FOR_GPUS, 1, WAITING).worst == (1 + 10 * 4, 10 * 2, 10 * 2)


def test_only_new_arrays_within_loops_are_copies():
    copies = Audit(FOR_GPUS, 1).copies_in_loops(128)
    found = [(copy.instruction.name, copy.bytes, copy.times) for copy in copies]
    assert found == [("copy.1", 512, 10), ("fusion", 128, 10)]


@pytest.mark.parametrize(("repeats", "found"), [(10, [("while.1", 70)]), (1, [])])
def test_a_serial_scatter_counts_if_it_is_repeated(repeats, found):
    audit = Audit(FOR_GPUS.replace('"n":"10"', f'"n":"{repeats}"'), 1)
    assert [(loop.name, trips) for loop, trips in audit.serial_scatters()] == found


SCHEDULE = """
HloModule example

%test (p: f64[8]) -> pred[] {
  %p = f64[8]{0} parameter(0)
  ROOT %more = pred[] custom-call(%p), custom_call_target="test"
}

%trade (p: f64[8]) -> f64[8] {
  %p = f64[8]{0} parameter(0)
  ROOT %traded = f64[8]{0} all-to-all(%p)
}

%body (p: f64[8]) -> f64[8] {
  %p = f64[8]{0} parameter(0)
  %before = f64[8]{0} custom-call(%p), custom_call_target="jaxmg_cuda_waits"
  %few = f64[2]{0} slice(%before), slice={[0:2]}
  %small = f64[2]{0} all-reduce(%few)
  %panel = f64[8]{0} all-reduce-start(%before)
  %beside = f64[8]{0} custom-call(%p), custom_call_target="jaxmg_cuda_queues"
  %done = f64[8]{0} all-reduce-done(%panel)
  ROOT %after = f64[8]{0} custom-call(%done), custom_call_target="__cublas$gemm"
}

ENTRY %main (p: f64[8]) -> f64[8] {
  %p = f64[8]{0} parameter(0)
  %start = ((f64[8]{0}), f64[8]{0}) async-start(%p), calls=%trade
  %loop = f64[8]{0} while(%p), condition=%test, body=%body, metadata={op_name="jit(f)/LU/while"}
  ROOT %done = f64[8]{0} async-done(%start)
}
"""


def test_the_libraries_beside_each_collective_are_found_in_loops_too():
    found = {x.collective.name: x.library_calls(WAITING) for x in flights(parse(SCHEDULE))}
    assert found == {"traded": ["jaxmg_cuda_waits", "__cublas$gemm"], "small": [], "panel": []}


def test_the_panel_of_a_stage_is_its_largest_collective():
    [[panel]] = panels_of("LU", parse(SCHEDULE))
    assert (panel.collective.name, panel.beside) == ("panel", ["jaxmg_cuda_queues"])
    assert not list(panels_of("Cholesky", parse(SCHEDULE)))
