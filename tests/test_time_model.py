"""The model of benchmarks/time_model.py, on small programs whose time can be worked out by hand."""

import jax
import numpy as np
import pytest

import jaxmg
from cuda_double import double
from hlo.parse import Array, text_with_constants
from model import handlers
from model.dry_run import Call
from model.prices import HIDDEN_SHARE, MID, UnpricedError
from model.schedule import Schedule
from model.steps import Collective, Done, Work
from model.timeline import play
from subspace_course import BOUNDS, DEGREES, PASSES, ROUNDS, course_of, sizes_of

pytestmark = pytest.mark.usefixtures("imaginary_gpus")

N = 131072
MATRIX, PANEL = f"f64[{N},{N}]{{1,0}}", f"f64[1024,{N}]{{1,0}}"
PANEL_BYTES = 8 * 1024 * N
PRODUCT = 2 * 1024 * N * N / MID.gemm_flops

CALLEES = f"""
%put (a: {MATRIX}, p: {PANEL}, i: s32[]) -> {MATRIX} {{
  %a = {MATRIX} parameter(0)
  %p = {PANEL} parameter(1)
  %i = s32[] parameter(2)
  %old = {PANEL} dynamic-slice(%a, %i, %i), dynamic_slice_sizes={{1024,{N}}}
  %new = {PANEL} add(%old, %p)
  ROOT %put = {MATRIX} dynamic-update-slice(%a, %new, %i, %i)
}}
%same (i: s32[]) -> s32[] {{
  ROOT %i = s32[] parameter(0)
}}
%negative (i: s32[]) -> pred[] {{
  %i = s32[] parameter(0)
  %zero = s32[] constant(0)
  ROOT %less = pred[] compare(%i, %zero), direction=LT
}}
"""
START = f"%start = {PANEL} all-reduce-start(%p), replica_groups={{}}"
DONE = f"%done = {PANEL} all-reduce-done(%start)"
UPDATE = (
    f'%c = {MATRIX} custom-call(%a, %p, %p, %whole), custom_call_target="jaxmg_cuda_add_product", '
    "output_to_operand_aliasing={{}: (0, {})}, "
    "backend_config={adjoint_left = 0 : i32, adjoint_right = 1 : i32, sign = -1 : i32}"
)


def seconds_of(*lines, devices=1):
    body = (
        f"%a = {MATRIX} parameter(0)",
        f"%p = {PANEL} parameter(1)",
        "%i = s32[] constant(0)",
        "%data = s32[12]{0} parameter(2)",
        "%datum = s32[] parameter(3)",
        f"%whole = s32[12]{{0}} constant({{{', '.join([f'0, {N}'] * 6)}}})",
        *lines,
        "ROOT %end = () tuple()",
    )
    text = CALLEES + "ENTRY %main () -> () {\n  " + "\n  ".join(body) + "\n}"
    schedule = Schedule(text, devices, [MID])
    return play([schedule.steps(device) for device in range(devices)]).seconds.item()


def test_each_device_makes_the_calls_of_a_real_run():
    size, devices = 48, 4
    mesh = jax.sharding.Mesh(jax.devices()[:devices], ("x",))
    a = jax.device_put(np.eye(size) + 0.01, jax.NamedSharding(mesh, jax.P("x")))
    with jaxmg.kernel_form("native"):
        solve = jax.jit(lambda a: jaxmg.potrs(a, np.ones(size), T_A=4, backend="xla"))
        program = solve.lower(a).compile()
    calls = double.calls_made_by(lambda: jax.block_until_ready(program(a)))

    schedule = Schedule(text_with_constants(program), devices, [MID])
    for device in range(devices):
        made = [name for name, on in calls if on == device and name.startswith("cublasD")]
        steps = [step for step in schedule.steps(device) if isinstance(step, Work)]
        assert sum(step.cublas_calls for step in steps) == len(made) > 0


def test_handler_is_priced_by_its_windows_without_memory_for_them():
    assert seconds_of(UPDATE) == pytest.approx(PRODUCT, rel=0.02)
    bounds = f"%half = s32[12]{{0}} constant({{{f'0, {N // 2}, 0, {N}, ' * 2}0, {N}, 0, {N}}})"
    half = seconds_of(bounds, UPDATE.replace("%whole", "%half"))
    assert half == pytest.approx(PRODUCT / 2, rel=0.02)


def test_collective_is_hidden_only_by_work_between_its_start_and_its_end():
    sending = MID.collective + PANEL_BYTES / MID.host_bytes
    alone = seconds_of(UPDATE)
    assert seconds_of(START, DONE, UPDATE, devices=8) == pytest.approx(alone + sending)
    beside = seconds_of(START, UPDATE, DONE, devices=8)
    assert beside == pytest.approx(alone + HIDDEN_SHARE * sending)


@pytest.mark.parametrize(
    ("groups", "latencies", "rate"),
    [
        ("[2,8]<=[16]", 1, MID.host_bytes),
        ("mesh['x'=16] {'x'}", 2, MID.hosts_bytes),
        ("[8,2]<=[2,8]T(1,0)", 2, MID.network_card_bytes),
        ("{" + ",".join(f"{{{i},{i + 8}}}" for i in range(8)) + "}", 2, MID.network_card_bytes),
    ],
)
def test_collective_pays_for_the_links_of_its_team(groups, latencies, rate):
    found = seconds_of(f"%sum = {PANEL} all-reduce(%p), replica_groups={groups}", devices=16)
    assert found == pytest.approx(latencies * MID.collective + PANEL_BYTES / rate)


def test_fusion_pays_for_the_entries_that_it_touches():
    found = seconds_of(f"%f = {MATRIX} fusion(%a, %p, %i), kind=kLoop, calls=%put")
    assert found == pytest.approx(MID.xla_launch + 3 * PANEL_BYTES / MID.memory_bytes)


def work(seconds):
    return Work(("stage", "work"), np.array([float(seconds)]))


def send(seconds):
    return Collective("stage", "send", dict.fromkeys((0, 1), (0, 1)), {(0, 1): np.array([seconds])})


def test_devices_wait_for_whichever_is_late_at_each_step():
    step = send(1.0)
    panel_then_send = [work(10), step, Done(step)]
    outcome = play([[*panel_then_send, step, Done(step)], [step, Done(step), *panel_then_send]])
    assert outcome.seconds == 22
    assert sum(outcome.parts.values()) == 22


def test_collectives_share_one_stream():
    first, second = send(3.0), send(4.0)
    assert play([[first, second, Done(second), Done(first)]] * 2).seconds == 7


def test_devices_in_different_collectives():
    first, second = send(1.0), send(1.0)
    with pytest.raises(RuntimeError, match="wait for each other"):
        play([[first, Done(first)], [second, Done(second)]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f'%x = {PANEL} custom-call(%p), custom_call_target="magic"', "magic, which has no price"),
        (f"%x = {PANEL} cholesky(%p)", "cholesky, which has no price"),
        (UPDATE.replace("%whole", "%data"), "The data decide the windows"),
        ("%x = s32[] while(%datum), condition=%negative, body=%same", "Only the data end"),
    ],
    ids=["library", "operation", "windows", "loop"],
)
def test_nothing_unknown_is_free(line, message):
    with pytest.raises(UnpricedError, match=message):
        seconds_of(line)


def test_unknown_kernel_is_not_free():
    with pytest.raises(UnpricedError, match="Magic"):
        handlers.seconds(MID, Call("Magic", ()), Array("f64", (), ()), [])


STEERED = f"""
%test (p: {PANEL}) -> pred[] {{
  %p = {PANEL} parameter(0)
  ROOT %more = pred[] constant(true)
}}
%work (p: {PANEL}) -> {PANEL} {{
  %p = {PANEL} parameter(0)
  ROOT %work = {PANEL} negate(%p)
}}
%rest (p: {PANEL}) -> {PANEL} {{
  ROOT %p = {PANEL} parameter(0)
}}
%round (p: {PANEL}) -> {PANEL} {{
  %p = {PANEL} parameter(0)
  %i = s32[] custom-call(), custom_call_target="AllocateBuffer"
  %q = {PANEL} while(%p), condition=%test, body=%work, metadata={{op_name="inner/while"}}
  ROOT %r = {PANEL} conditional(%i, %q, %q), branch_computations={{%rest, %work}}, \
metadata={{op_name="choice/cond"}}
}}
ENTRY %main (p: {PANEL}) -> {PANEL} {{
  %p = {PANEL} parameter(0)
  ROOT %q = {PANEL} while(%p), condition=%test, body=%round, metadata={{op_name="outer/while"}}
}}
"""


def test_every_device_follows_a_course_to_its_end():
    course = {"outer": [3], "inner": [0, 5, 2], "choice": [1, 0, 0]}
    schedule = Schedule(STEERED, 2, [MID], course)
    for device in range(2):
        assert sum("XLA's kernels" in step.account for step in schedule.steps(device)) == 7 + 1
    with pytest.raises(UnpricedError, match="course of inner, choice"):
        Schedule(STEERED, 1, [MID], course | {"outer": [2]}).steps(0)


@pytest.mark.usefixtures("inside_a_routine")
def test_the_stand_in_gives_a_count_for_each_run_of_each_loop():
    sizes = sizes_of(4096, 2)
    course = course_of(4096, sizes, strip=8)
    (rounds,) = course[ROUNDS]
    assert len(course[DEGREES]) == rounds * sizes.strips
    assert len(course[PASSES]) == len(course[BOUNDS]) == rounds
    assert course[DEGREES][: sizes.strips] == [0] * sizes.strips  # the first round filters nothing
    assert min(course[PASSES]) >= 1 == course[BOUNDS][0]
