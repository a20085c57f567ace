"""Householder reflectors H = I - tau v v^H, with v[0] = 1, as in LAPACK.

A product H_0 H_1 ... is kept in the compact form I - V T V^H, with T upper triangular. Like V,
T is stored a column to a row.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.integers import round_up
from jaxmg._core.loops import BLOCKS_PER_SIDE
from jaxmg._core.numerics import abs_squared, adjoint, matmul, normalizer
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.types import Pair
from jaxmg._core.varying import cond
from jaxmg._kernels.dispatch import Spec, kernel
from jaxmg._kernels.factorize import whole_panel
from jaxmg._kernels.forms import chosen
from jaxmg._kernels.products import matmul_in_short_sums, project_by_strips, subtract_by_strips
from jaxmg._kernels.window import Window, is_occupied

# In rows. For each column, the CUDA kernel reads again what its registers cannot hold. That is only
# fast while those rows fit the GPU's cache.
_TOO_TALL_FOR_OUR_KERNEL = 2**17
_ROWS_OF_LEAF, _FEWEST_SQUARES_IN_LEAF = 512, 8


def reflector(x: Array) -> tuple[Array, Array, Array]:
    """``v``, ``tau`` and a real ``beta`` with H^H x = beta e_0, along the last axis."""
    scale = normalizer(jnp.abs(x).max(-1))  # or the squares could underflow
    x = x * scale[..., None]
    head, norm = x[..., 0], jnp.sqrt(abs_squared(x).sum(-1))
    beta = jnp.where(head.real < 0, norm, -norm)
    is_zero = norm == 0
    v = jnp.where(indices(x.shape[-1]) == 0, 1, x / jnp.where(is_zero, 1, head - beta)[..., None])
    return v, (beta - head) / jnp.where(is_zero, 1, beta), beta / scale


def reflector_from(x: Array, first: Array) -> tuple[Array, Array, Array]:
    """`reflector` of ``x[first:]``, with zeros before it. As in LAPACK, H is I if that will do."""
    index = indices(len(x))
    head, tail = x.take(first, mode="fill", fill_value=0), jnp.where(index > first, x, 0)
    is_done, largest = (tail == 0).all() & (head.imag == 0), jnp.abs(tail).max()
    scale = normalizer(jnp.maximum(largest, jnp.abs(head)))
    head, norm = head * scale, jnp.sqrt(abs_squared(head * scale) + abs_squared(tail * scale).sum())
    beta = jnp.where((head.real < 0) != is_done, norm, -norm)
    v = jnp.where(index == first, 1, tail * scale / jnp.where(is_done, 1, head - beta))
    return v, jnp.where(is_done, 0, (beta - head) / beta), beta / scale


def gram(v: Array) -> Array:
    return matmul(v, adjoint(v))


def compact_factor(v_gram: Array, tau: Array) -> Array:
    """T = (I + D S)^-1 D, where D = diag(tau) and S is the strict upper triangle of V^H V."""
    coupling = v_gram * tau[..., None, :]
    diagonal = tau[..., None] * jnp.eye(tau.shape[-1], dtype=tau.dtype)
    return lax.linalg.triangular_solve(coupling, diagonal, lower=True, unit_diagonal=True)


def unpack(packed: Array, start: Array | int, rows: Array | None = None) -> Array:
    """The reflectors of a factored panel, or of some ``rows``, with zeros and ones written out."""
    count, length = packed.shape
    below = (indices(length) if rows is None else rows) - (start + indices(count))[:, None]
    return jnp.where(below > 0, packed, (below == 0).astype(packed.dtype))


def _shape_of_t(a: Window, width: int) -> list[Spec]:
    return [Spec((width, width), a.array.dtype)]


@kernel(updates=1, results=_shape_of_t)
def factor_panel(a: Window, *, width: int) -> Pair:
    """A = (I - V T V^H) R: R and V packed in place, and T, padded with zeros.

    The window is part of a matrix whose largest entries are O(1). The CUDA form takes a ``width``
    up to 32. To it, a column whose norm has fallen below 2^-86 in 32-bit types, or 2^-850, is zero.
    """

    def skip(columns: Array) -> Pair:
        return columns, jnp.zeros((width, width), columns.dtype)

    packed, t = cond(is_occupied(a), _factor_columns, skip, whole_panel(a, width))
    return a.write(0, 0, packed), t


@kernel(updates=1, results=_shape_of_t)
def factor_wide_panel(a: Window, *, width: int) -> Pair:
    """`factor_panel` of any width, for a window that is seldom empty."""
    packed, t = _factor_columns(whole_panel(a, width))
    return a.write(0, 0, packed), t


def factor_any_panel(a: Window, width: int) -> Pair:
    """`factor_wide_panel`. On GPUs a very tall one takes the lax form, which calls cuSOLVER."""
    is_for_cusolver = chosen.value.form == "cuda" and a.array.shape[1] >= _TOO_TALL_FOR_OUR_KERNEL
    with chosen(chosen.value._replace(form="lax") if is_for_cusolver else chosen.value):
        return factor_wide_panel(a, width=width)


def _factor_columns(columns: Array) -> Pair:
    packed, tau = lax.platform_dependent(columns, cpu=_factor_by_leaves, default=_factor_whole)
    v = unpack(packed, 0)
    return packed, compact_factor(matmul_in_short_sums(v, adjoint(v), BLOCKS_PER_SIDE), tau)


def _factor_whole(columns: Array) -> Pair:
    packed, tau = jnp.linalg.qr(columns.T, mode="raw")
    return packed, tau


def _factor_by_leaves(columns: Array) -> Pair:
    """The same reflectors by the tree of `_algorithms/qr`, since LAPACK's error grows with length.

    Each leaf below the top block is Q_p R_p, and [top; R_1; R_2; ...] is factored in the same way.
    """
    width, length = columns.shape
    height = max(_ROWS_OF_LEAF, _FEWEST_SQUARES_IN_LEAF * width)
    if length <= 2 * height:
        return _factor_whole(columns)
    below = pad_to(columns[:, width:], (width, round_up(length - width, height)))
    q, r = lax.map(jnp.linalg.qr, below.T.reshape(-1, height, width))
    stack = jnp.concatenate([columns[:, :width], r.reshape(-1, width).T], 1)
    stack, tau = _factor_by_leaves(stack)
    v = matmul(q, stack[:, width:].T.reshape(r.shape)).reshape(-1, width)
    return jnp.concatenate([stack[:, :width], v[: length - width].T], 1), tau


@kernel(updates=1)
def apply_reflectors(x: Window, v: Window, tau: Array) -> Array:
    """X <- (I - V T V^H) X, for the unpacked V. Tau is padded to the columns of its array."""
    t = compact_factor(project_by_strips(v, v), tau)
    return subtract_by_strips(x, v, matmul(project_by_strips(x, v), t))


@kernel(updates=2)
def delay_reflection(left: Window, right: Window, v: Window, y: Window, t: Array) -> Pair:
    """Extends A = S - left right^H, for a stored Hermitian S, to Q^H A Q for Q = I - V T V^H.

    That is A - V W^H - W V^H, where W = Z - V (T^H V^H Z) / 2 and Z = A V T. So [V W] and [W V]
    go to the last columns of ``left`` and ``right``, which do not count in A. Y is S V.
    """
    b, rows = len(t), y.array.shape[1]
    pending = left.cols - 2 * b
    old_left, old_right = (each[:, : each.left + pending] for each in (left, right))
    overlap = project_by_strips(v, old_right)[:b]
    a_v = subtract_by_strips(y, old_left, pad_to(overlap, (len(y.array), overlap.shape[1])))

    reflectors, z = v.read(0, 0, rows, b), matmul(t, y.of(a_v).read(0, 0, rows, b))
    inner = project_by_strips(Window(z).clipped(), Window(reflectors).clipped())
    w = z - matmul(matmul(inner, adjoint(t)), reflectors) / 2
    new_left = left.write(0, jnp.maximum(pending, 0), jnp.concatenate([reflectors, w]))
    return new_left, right.write(0, jnp.maximum(pending, 0), jnp.concatenate([w, reflectors]))
