"""A quick test of the CUDA forms against NumPy. It also warms cuBLAS and cuSOLVER.

The sizes make each of our kernels use several blocks. A check gets ``run``, which gives a
function's results on one device after another, and yields pairs that must agree.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxmg._core.extension import extension
from jaxmg._kernels import householder, platforms
from jaxmg._kernels.bulge import apply_groups, chase_bulges
from jaxmg._kernels.cuda.build import type_index
from jaxmg._kernels.factorize import cholesky_panel, lu_panel, substitute, swap_rows
from jaxmg._kernels.forms import Choice, chosen
from jaxmg._kernels.products import mirror_lower, multiply_staircase, update_staircase
from jaxmg._kernels.secular import secular_roots
from jaxmg._kernels.window import Staircase, Window

Pairs = Iterator[tuple[np.ndarray, np.ndarray]]
Run = Callable[..., Iterator[tuple[np.ndarray, ...]]]

_B = platforms.CUDA.band_widths[0]
_MANY_VECTORS = 8192  # in csrc/cuda/provider.h
# In eps times the largest entry. Sound results stay below 100; a race or a wrong index is far off.
_LARGEST_ERROR = 2000


def failure(
    devices: Sequence[jax.Device], platform: str, dtype: np.dtype, remark: Callable[[str], None]
) -> str | None:
    """The first check that fails on any of the devices, if one does.

    The kernels for tensor cores have slower substitutes. So if they fail, they are only turned off,
    with a ``remark``.
    """
    mesh = Mesh(np.array(devices), ("x",))

    def run(function: Callable, *arrays: ArrayLike) -> Iterator[tuple[np.ndarray, ...]]:
        def stacked(*arrays: Array) -> Sequence[Array]:
            return jax.tree.map(lambda result: result[None], function(*arrays))

        whole, split = jax.P(), jax.P("x")
        mapped = jax.shard_map(stacked, mesh=mesh, in_specs=whole, out_specs=split, check_vma=False)
        with chosen(Choice(platforms.CUDA, "cuda", platform)):
            results = jax.device_get(jax.jit(mapped)(*arrays))
        return zip(*results, strict=True)

    # Calls are asynchronous, so the collectives of an earlier one may still be running.
    run(lambda x: [x + 1], np.int32(0))
    with np.errstate(all="ignore"):  # of wrong results
        if np.finfo(dtype).bits == 64 and not _tensor_cores_work(run, dtype, devices[0]):
            extension().cuda.allow_tensor_cores(type_index(dtype), False)
            remark(
                f"jaxmg's eigensolver uses a slower kernel in {dtype}, since that for the tensor "
                f"cores of the {devices[0].device_kind} failed its self-test."
            )
        for name, check in _CHECKS.items():
            if not all(_agree(*pair, dtype) for pair in check(run, dtype)):
                return f"the self-test of {name} failed in {dtype} on {devices[0].device_kind}"
    return None


def _tensor_cores_work(run: Run, dtype: np.dtype, device: jax.Device) -> bool:
    multiprocessors = getattr(device, "core_count", 3)  # a CPU behind the test double has none
    try:
        pairs = _back_transformation(run, dtype, multiprocessors)
        return all(_agree(*pair, dtype) for pair in pairs)
    except (RuntimeError, ValueError):  # if other kernels fail too, their checks give the cause
        return False


def _agree(found: np.ndarray, expected: np.ndarray, dtype: np.dtype) -> bool:
    allowed = _LARGEST_ERROR * np.finfo(dtype).eps * np.abs(expected).max()
    return bool(np.abs(found - expected).max() <= allowed < np.inf)


def _random(rows: int, cols: int, dtype: np.dtype) -> np.ndarray:
    real, imaginary = np.random.default_rng(rows).uniform(-1, 1, (2, rows, cols))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def _panel_qr(run: Run, dtype: np.dtype) -> Pairs:
    a, width = _random(300, _B + 2, dtype), _B + 2

    def factor(a: Array) -> tuple[Array, ...]:
        narrow, _ = householder.factor_panel(Window(a)[:, :2], width=2)
        return *householder.factor_wide_panel(Window(a), width=width), narrow

    for packed, t, narrow in run(factor, a.T):
        v, r = np.tril(packed.T, -1) + np.eye(*a.shape, dtype=dtype), np.triu(packed.T)
        yield r - v @ t.T @ (v.conj().T @ r), a
        yield narrow[:2], packed[:2]
    for [product] in run(
        lambda r, v, tau: [householder.apply_reflectors(Window(r), Window(v), tau)],
        r.T,
        v.T,
        np.diag(t),
    ):
        yield product.T, a


def _sweeps(run: Run, dtype: np.dtype) -> Pairs:
    size, groups = 2 * _B + 4, 3
    length = (groups + 1) * _B
    lower = np.triu(np.tril(_random(size, size, dtype)), -_B)
    a = lower + lower.conj().T
    band = np.zeros((length, 2 * _B + 1), dtype)
    for k in range(_B + 1):
        band[: size - k, k] = np.diag(a, -k)

    def reduce_and_undo(band: Array, blocks: Array, x: Array) -> tuple[Array, ...]:
        firsts = jax.numpy.arange(groups, dtype="int32") * groups
        band, blocks = chase_bulges(band, blocks, firsts, size=size)
        return band, apply_groups(x, blocks.reshape(groups, groups, _B, _B), 0)

    blocks = np.zeros((groups**2, _B, _B), dtype)
    identity = np.eye(groups * _B, length, dtype=dtype).reshape(groups, _B, length).mT
    for reduced, x in run(reduce_and_undo, band, blocks, identity):
        q, off = x.mT.reshape(-1, length)[:size, :size].T, reduced[: size - 1, 1]
        t = np.diag(reduced[:size, 0]) + np.diag(off, 1) + np.diag(off, -1)
        yield q @ t @ q.conj().T, a


def _back_transformation(run: Run, dtype: np.dtype, multiprocessors: int) -> Pairs:
    """With few vectors and with enough to fill the GPU, which shares them out in another way."""
    groups, steps = 2, 3
    blocks = _random(groups * steps * _B, _B, dtype).reshape(groups, steps, _B, _B) / 4
    x = _random((steps + 1) * _B, _B, dtype)
    expected = x.copy()
    for sweep, step in itertools.product(reversed(range(groups * _B)), range(steps)):
        if sweep // _B + step < steps:
            tau, *rest = blocks[sweep // _B, step, sweep % _B]
            v, rows = np.array([1, *rest]), expected[sweep + 1 + step * _B :][:_B]
            rows -= np.outer(tau * v, v.conj() @ rows)

    def apply(x: Array, blocks: Array) -> list[Array]:
        counts = 1, multiprocessors // 2 + 1
        return [apply_groups(jax.lax.broadcast(x, [count]), blocks, 0) for count in counts]

    for few, many in run(apply, x, blocks):
        yield np.concatenate([few, many]), expected


def _step_to_band(run: Run, dtype: np.dtype) -> Pairs:
    a, v, t = _random(100, 100, dtype), _random(100, _B, dtype) / 8, _random(_B, _B, dtype) / 4
    full = np.tril(a, -1) + np.tril(a, -1).conj().T + np.diag(a.diagonal().real)
    q, room = np.eye(100, dtype=dtype) - v @ t @ v.conj().T, np.zeros((2 * _B, 100), dtype)

    def step(a: Array, t: Array, *panels: Array) -> tuple[Array, ...]:
        left, right, v, y = map(Window, panels)
        return mirror_lower(Window(a)), *householder.delay_reflection(left, right, v, y, t)

    for mirrored, left, right in run(step, a.T, t.T, room, room, v.T, (full @ v).T):
        yield mirrored.T, full
        yield full - left.T @ right.conj(), q.conj().T @ full @ q


def _secular_roots(run: Run, dtype: np.dtype) -> Pairs:
    real = np.finfo(dtype).dtype
    poles, z = np.linspace(-1, 1, 40, dtype=real), np.linspace(0.1, 0.2, 40, dtype=real)
    expected = np.linalg.eigvalsh(np.diag(poles) + np.outer(z, z))
    for origin, offset in run(secular_roots, poles[None], z[None] ** 2, poles[None], z[None] > 0):
        yield origin + offset, expected


def _lu(run: Run, dtype: np.dtype) -> Pairs:
    def eliminate(a: Array) -> tuple[Array, ...]:
        packed, swaps, info = lu_panel(Window(a), width=_B)
        how = {"lower": True, "adjoint": False, "unit_diagonal": True}
        swapped = swap_rows(Window(a), swaps - 1)
        return packed, info, substitute(Window(swapped), Window(packed), width=_B, **how)

    for packed, info, eliminated in run(eliminate, _random(100, _B, dtype).T):
        yield eliminated.T + info, np.triu(packed.T)


def _cholesky(run: Run, dtype: np.dtype) -> Pairs:
    """cuBLAS solves for the rows of a short panel, and our own kernel for those of a tall one."""
    rows = _B + _MANY_VECTORS
    lower = np.tril(_random(rows, _B, dtype), -1) + 8 * np.eye(rows, _B, dtype=dtype)
    a = lower @ lower[:_B].conj().T

    def factor(a: Array) -> tuple[Array, ...]:
        return *cholesky_panel(Window(a)[:100, :], width=_B), *cholesky_panel(Window(a), width=_B)

    for short, short_info, tall, tall_info in run(factor, a.T):
        yield np.tril(short.T[:100]) + short_info, lower[:100]
        yield np.tril(tall.T) + tall_info, lower


def _staircases(run: Run, dtype: np.dtype) -> Pairs:
    a, x, y = _random(100, _B, dtype), _random(_B, 8, dtype), _random(100, 8, dtype)
    tops = 3 * np.arange(_B, dtype=np.int32)
    counts = np.arange(100)[:, None] >= tops

    def use(a: Array, x: Array, y: Array, tops: Array) -> tuple[Array, ...]:
        stairs = Staircase(Window(a), tops)
        updated = update_staircase(stairs, Window(y), Window(y), tops, width=8, sign=-1)
        return updated, *multiply_staircase(stairs, Window(x), Window(y))

    for updated, down, across in run(use, a.T, x.T, y.T, tops):
        yield counts * updated.T, counts * (a - y @ y[tops].conj().T)
        yield down.T, (counts * a) @ x
        yield across.T, (counts * a).conj().T @ y


_CHECKS: dict[str, Callable[[Run, np.dtype], Pairs]] = {
    "the staircase products": _staircases,
    "the Cholesky panel": _cholesky,
    "the LU panel and the row swaps": _lu,
    "the panel QR": _panel_qr,
    "the step to a band": _step_to_band,
    "the bulge chase and the way back": _sweeps,
    "the secular roots": _secular_roots,
}
