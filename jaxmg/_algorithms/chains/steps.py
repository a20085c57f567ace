"""Runs the steps of a recurrence, [step, column], in pieces side by side.

The composed map of the steps before a piece predicts the state that enters the piece. A prediction
may be far off where large terms cancel, and the steps may magnify even its last digit. So it is
compared with the state that leaves the piece before. In doubt, the pieces run one after another.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.chains.relay import relay, unless
from jaxmg._core.collectives import Axes, gather, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.numerics import abs_squared, normalizer
from jaxmg._core.types import ArrayTuple, Pair
from jaxmg._kernels.dispatch import Spec, kernel, like

_LARGEST_EXPONENT = 2**29
_MOST_GROWTH = 2  # so that no run of steps magnifies an error by more than e
_DRIFT = 8  # eps sqrt(L); the roundings of L steps add up like a random walk


def run_shared(a: Array, b: Array, axes: Axes, native: bool, **how: bool) -> Array:
    """`run_steps` from zero, for this device's piece of the steps."""
    zero, parts = jnp.zeros_like(b[0]), lax.axis_size(axes)
    if parts == 1:
        return run_steps(a, b, zero, **how)
    maps = _gathered(_Affine(*summarise_steps(a, b, **how)), axes)
    entering = _inputs_of(maps, zero, how["reverse"])
    # Another device's steps may magnify the gaps between this one's chunks.
    growth = None if native else psum(_growth(a), axes)

    def run_from(s: Array) -> Array:
        return run_steps(a, b, s, **how) if growth is None else _run_chunks(a, b, growth, s, **how)

    x = run_from(entering[position(axes)])

    def run(s: Array, _: Array) -> Pair:
        x = run_from(s)
        return _leaving(a, x, **how), x

    def sequential(x: Array) -> ArrayTuple:
        return relay(run, zero, (x,), axes, how["reverse"])[1:]

    def rechecked(x: Array) -> ArrayTuple:
        growths, sizes = gather(jnp.stack([_growth(a), jnp.abs(x).max(0)]), axes).swapaxes(0, 1)
        accepted = _is_rounding(gaps, growths.sum(0), sizes, len(b), how["reverse"])
        return unless(accepted, sequential, x)

    gaps = _gaps(entering, gather(_leaving(a, x, **how), axes), how["reverse"])
    return unless((gaps == 0).all(), rechecked, x)[0]


def _leaving(a: Array, x: Array, reverse: bool, transposed: bool) -> Array:
    """The state after the steps that gave x."""
    last = 0 if reverse else -1
    return a[last] * x[last] if transposed else x[last]


def _gaps(entering: Array, leaving: Array, reverse: bool) -> Array:
    """How far the prediction is off at each joint of the pieces."""
    predicted, real = (entering[:-1], leaving[1:]) if reverse else (entering[1:], leaving[:-1])
    gaps = jnp.abs(predicted - real)
    is_flushed = (gaps == 0) & (predicted != real)
    return jnp.where(is_flushed, jnp.finfo(gaps.dtype).tiny, gaps)


def _growth(a: Array) -> Array:
    """A bound on the logarithm of the squared product of any steps."""
    return jnp.maximum(abs_squared(a) - 1, 0).sum(0)


def _is_rounding(gaps: Array, growth: Array, sizes: Array, length: int, reverse: bool) -> Array:
    """Whether each gap is zero, or is small beside the next piece's largest |x| and cannot grow."""
    largest = sizes[:-1] if reverse else sizes[1:]
    small = gaps < _DRIFT * math.sqrt(length) * jnp.finfo(gaps.dtype).eps * largest
    return ((gaps == 0) | (small & (growth <= _MOST_GROWTH))).all()


class _Affine(NamedTuple):
    """The map s -> product 2^exponent s + total of some steps. The product cannot overflow."""

    product: Array
    exponent: Array
    total: Array

    def __call__(self, s: Array) -> Array:
        mantissa, exponent = _split_exponent(s)
        scaled, real = self.product * mantissa, jnp.finfo(s.dtype)
        exponent = jnp.clip(exponent + self.exponent, 2 * real.minexp, 2 * real.maxexp - 2)
        for half in (exponent // 2, exponent - exponent // 2):
            bits = (half - real.minexp + 1).astype(f"int{real.bits}") << real.nmant
            scaled *= lax.bitcast_convert_type(bits, real.dtype)  # exactly 2^half
        return scaled + self.total

    def then(self, later: "_Affine") -> "_Affine":
        product, exponent = _split_exponent(self.product * later.product)
        exponent = exponent + self.exponent + later.exponent
        exponent = exponent.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        return _Affine(product, exponent, later(self.total))


def _split_exponent(x: Array) -> Pair:
    scale = normalizer(jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)))
    return x * scale, 1 - jnp.frexp(scale)[1]


def _gathered(own: _Affine, axes: Axes) -> _Affine:
    """Every device's map, in one message of floats. Only an exponent far out of range rounds."""
    message = jnp.stack([field.astype(own.total.dtype) for field in own])
    product, exponent, total = gather(message, axes).swapaxes(0, 1)
    return _Affine(product, exponent.real.astype(jnp.int32), total)


def _inputs_of(maps: _Affine, s: Array, reverse: bool) -> Array:
    """The state that enters each of the maps, if they are applied to ``s`` in order."""
    return lax.scan(lambda s, step: (step(s), s), s, maps, reverse=reverse)[1]


def _composed(maps: _Affine, reverse: bool) -> _Affine:
    product, exponent, total = (jnp.zeros_like(x[0]) for x in maps)
    identity = _Affine(product + 1, exponent, total)
    return lax.scan(lambda done, step: (done.then(step), None), identity, maps, reverse=reverse)[0]


def _in_chunks(a: Array, b: Array) -> Pair:
    """[step, chunk, column], for about sqrt(T) chunks, which a GPU works on side by side."""
    length = math.isqrt(len(b))
    padding = (0, ceil_div(len(b), length) * length - len(b)), (0, 0)
    padded = jnp.pad(a, padding, constant_values=1), jnp.pad(b, padding)
    a, b = (x.reshape(-1, length, x.shape[1]).swapaxes(0, 1) for x in padded)
    return a, b


def _chunk_maps(a: Array, b: Array, reverse: bool, transposed: bool) -> _Affine:
    return _composed(_Affine(*_split_exponent(a), a * b if transposed else b), reverse)


def _fields_of_summary(a: Array, b: Array, **_: bool) -> list[Spec]:
    return [Spec(a.shape[1:], a.dtype), Spec(a.shape[1:], jnp.int32), Spec(b.shape[1:], b.dtype)]


@kernel(results=_fields_of_summary, attributes=("reverse", "transposed"))
def summarise_steps(a: Array, b: Array, *, reverse: bool, transposed: bool) -> ArrayTuple:
    """The fields of the `_Affine` map that `run_steps` applies to its state."""
    return tuple(_composed(_chunk_maps(*_in_chunks(a, b), reverse, transposed), reverse))


@kernel(results=lambda a, b, s, **_: [like(b)], attributes=("reverse", "transposed"))
def run_steps(a: Array, b: Array, s: Array, *, reverse: bool, transposed: bool) -> Array:
    """Each step gives x = a s + b and sets s = x; or, transposed, x = s + b and s = a x."""
    return _run_chunks(a, b, _growth(a), s, reverse=reverse, transposed=transposed)


def _run_chunks(
    a: Array, b: Array, growth: Array, s: Array, *, reverse: bool, transposed: bool
) -> Array:
    """`run_steps` for a piece of a chain. ``growth`` is the `_growth` of the whole chain."""

    def step(s: Array, terms: ArrayTuple) -> Pair:
        a, b = terms
        x = (s if transposed else a * s) + b
        return (a * x if transposed else x), x

    chunks = _in_chunks(a, b)
    entering = _inputs_of(_chunk_maps(*chunks, reverse, transposed), s, reverse)
    leaving, x = lax.scan(step, entering, chunks, reverse=reverse)
    gaps = _gaps(entering, leaving, reverse)
    accepted = _is_rounding(gaps, growth, jnp.abs(x).max(0), len(x), reverse)
    x = x.swapaxes(0, 1).reshape(-1, b.shape[1])[: len(b)]
    return unless(accepted, lambda _: lax.scan(step, s, (a, b), reverse=reverse)[1:], x)[0]
