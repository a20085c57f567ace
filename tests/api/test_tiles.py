import itertools

import jax
import matplotlib.pyplot as plt
import pytest

import jaxmg
from jaxmg._api.records import ROUTINES
from jaxmg._api.tiles import foresee
from jaxmg._tools.trial import Outcome, Trial
from support.devices import AUTO, line


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_choice_is_usable_and_pads_little(platform):
    for size, devices in itertools.product([0, 1, 39, 2187, 4099, 46341, 10**6], [1, 3, 8]):
        tile = jaxmg.choose_tile_size(size, devices, platform=platform)
        shard = -(-size // devices)
        assert 1 <= tile <= 1024
        assert jaxmg.calculate_padding(shard, tile) <= shard / 10 + 31 * (platform == "gpu")


@pytest.mark.parametrize("backend", ["auto", "cusolvermg", "xla"])
@pytest.mark.parametrize("routine", ["syevd", "potrs", "gesv"])
def test_on_gpus_a_choice_is_a_multiple_of_32_if_the_shard_allows(routine, backend):
    for shard in (1, 31, 32, 33, 125, 1250, 5000, 6561, 11586):
        tile = jaxmg.choose_tile_size(4 * shard, 4, routine, platform="gpu", backend=backend)
        assert 1 <= tile <= shard
        assert tile % 32 == 0 or shard < 32


def test_a_tile_that_divides_the_shard_is_preferred():
    cases = {
        "cpu": [(32768, 8, "syevd"), (3**9, 3, "syevd"), (6000, 2, "potrs")],
        "gpu": [(32768, 8, "syevd"), (32 * 3**6, 3, "syevd"), (6400, 2, "potrs")],
    }
    for platform, problems in cases.items():
        for size, devices, routine in problems:
            tile = jaxmg.choose_tile_size(size, devices, routine, platform=platform)
            assert size // devices % tile == 0


def test_the_choice_follows_the_routine_the_type_and_the_limits():
    def choose(*arguments, **options):
        return jaxmg.choose_tile_size(2**17, 2, *arguments, **options)

    assert (
        choose("gesv", backend="cusolvermg") == 512 < choose("gesv", backend="xla", platform="gpu")
    )
    assert choose("syevd", platform="cpu") < choose("potrs", platform="cpu")
    small = [jaxmg.choose_tile_size(5040, 2, "potrs", t, platform="cpu") for t in ("c16", "f4")]
    assert small[0] < small[1]


def test_a_slow_tile_warns_once_and_names_a_better_one():
    def trace(tile):
        a = jax.ShapeDtypeStruct((2187, 2187), "float64")
        jax.eval_shape(lambda a: jaxmg.potrf(a, tile, line(3, AUTO), backend="xla"), a)

    better = jaxmg.choose_tile_size(2187, 3, "potrf", backend="xla")
    with pytest.warns(jaxmg.TileSizeWarning, match=f"T_A=2 .* Use T_A={better},") as caught:
        trace(2)
    assert [warning.filename for warning in caught] == [__file__]
    for tile in (2, better, 64):  # any further warning is an error
        trace(tile)


@pytest.mark.one_case
@pytest.mark.parametrize("routine", ["syevd", "potri", "getrf"])
def test_tuning(routine, capsys):
    tuning = jaxmg.tune_tile_size(41, line(2), routine, "complex64", [8, 2], backend="cusolvermg")
    assert list(tuning.times) == list(tuning.compile_times) == [2, 8]
    assert 0 < tuning.times[tuning.best] == min(tuning.times.values())
    assert tuning.tile_matters
    assert "2/2" in capsys.readouterr().err
    figure, axes = tuning.plot()
    assert list(axes.lines[0].get_ydata()) == list(tuning.times.values())
    plt.close(figure)


@pytest.mark.parametrize(
    ("size", "devices", "backend"), [(20, 2, "auto"), (300, 1, "auto"), (300, 2, "local")]
)
def test_tuning_says_where_the_tile_has_no_effect(size, devices, backend, caplog):
    tuning = jaxmg.tune_tile_size(size, line(devices), "potrs", "f4", [2, 8, 4], backend=backend)
    assert "The tile has no effect here" in caplog.text
    assert not tuning.tile_matters
    assert tuning.times == dict.fromkeys([2, 4, 8], tuning.times[2])
    assert tuning.best == 8
    figure, axes = tuning.plot()
    [label] = axes.get_legend().texts
    assert "no effect" in label.get_text()
    plt.close(figure)


@pytest.mark.parametrize(("routine", "dense"), [("eigsh", "syevd"), ("svds", "gesvd")])
def test_an_iteration_has_the_tile_of_its_fallback(routine, dense, monkeypatch):
    def run(self, timed, *_):
        assert timed == dense
        return 1, Outcome(0, 1, 1)

    monkeypatch.setattr(Trial, "run", run)
    tuning = jaxmg.tune_tile_size(300, line(2), routine, progress=False)
    assert tuning.title.startswith(dense)
    assert tuning.default == jaxmg.choose_tile_size(300, line(2).size, dense)


def test_tuning_skips_what_runs_out_of_memory(monkeypatch):
    run = Trial.run

    def run_if_small(self, routine, tile, *others):
        if tile > 4:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(self, routine, tile, *others)

    monkeypatch.setattr(Trial, "run", run_if_small)
    how = {"backend": "cusolvermg", "progress": False}
    tuning = jaxmg.tune_tile_size(20, line(2), "potrs", candidates=[4, 8], **how)
    assert (tuning.best, tuning.skipped) == (4, (8,))
    with pytest.raises(MemoryError, match="Every tile size"):
        jaxmg.tune_tile_size(20, line(2), "potrs", candidates=[8], **how)
    with pytest.raises(ValueError, match="candidates"):
        jaxmg.tune_tile_size(20, line(2), candidates=[0])


@pytest.mark.parametrize(
    ("shape", "shard", "padding"),
    [((100, 7, 4), 25, 3), ((3**9, 3**6, 3), 6561, 0), ((39, 2, 16), 3, 1)],
)
def test_the_picture(shape, shard, padding):
    size, tile, devices = shape
    figure, (blocks, cyclic) = jaxmg.plot_block_to_cyclic(*shape)
    assert (
        blocks.get_title()
        == f"Column-block sharded (shard_size={shard}, required padding={padding})"
    )
    assert cyclic.get_title() == f"1D block-cyclic (tile size = {tile})"
    labels = [text.get_text() for text in figure.legends[0].texts]
    assert labels == [f"Device {i}" for i in range(devices)] + ["Padding"] * bool(padding)
    for axes in (blocks, cyclic):
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("Columns", "Rows")
    for device, runs in enumerate(cyclic.collections[1:]):
        edges = [path.get_extents().intervalx.astype(int) for path in runs.get_paths()]
        columns = [column for edge in edges for column in range(*edge)]
        assert columns == [j for j in range(size) if j // tile % devices == device]
    plt.close(figure)


@pytest.mark.parametrize(
    "wrong", [{"N": -1}, {"ndev": 0}, {"routine": "svd"}, {"platform": "fpga"}, {"backend": "mpi"}]
)
def test_misuse(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        jaxmg.choose_tile_size(**{"N": 100, "ndev": 2, **wrong})


def test_across_hosts_the_model_prefers_a_grid():
    def grid_for(devices, platform, backend="xla", routine="potrf"):
        case = 2**17, devices, ROUTINES[routine], "float64", None, platform, backend, None
        grid = foresee(*case)[0].grid
        return grid.rows, grid.columns

    assert grid_for(64, "gpu") == (2, 32)
    # A row over two hosts uses all their network cards, and a column of two GPUs one of each.
    assert {grid_for(16, "gpu", routine=name) for name in ("potrf", "getrf", "syevd")} == {(1, 16)}
    assert grid_for(8, "gpu") == (1, 8)
    assert grid_for(64, "cpu") == (1, 64)
    assert grid_for(16, "gpu", "cusolvermg") == (1, 16)


def test_the_picture_of_a_grid():
    figure, (_, cyclic) = jaxmg.plot_block_to_cyclic(20, 3, 6, grid=(2, 3))
    assert cyclic.get_title() == "Block-cyclic on a 2 x 3 grid (tile size = 3)"
    for label in cyclic.texts:
        column, row = (int(x // 3) for x in label.get_position())
        assert int(label.get_text()) == row % 2 * 3 + column % 3
    assert len(cyclic.texts) == 36
    plt.close(figure)


@pytest.mark.parametrize("helper", [jaxmg.choose_tile_size, jaxmg.estimate_memory])
def test_the_helpers_refuse_a_wrong_grid(helper):
    with pytest.raises(ValueError, match=r"These work: \(1, 4\), \(2, 2\), \(4, 1\)"):
        helper(1000, 4, grid=(2, 3))
