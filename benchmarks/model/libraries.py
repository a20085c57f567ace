"""The seconds of a call of cuBLAS or cuSOLVER, from its shapes."""

import functools

from jaxmg._core.integers import ceil_div
from model.prices import CHOLESKY_COLUMN, SERIAL_PART, Prices

# cuBLAS is taken to choose the best of these tiles, each with its share of the full rate.
_TILES = ((128, 128, 1), (128, 64, 0.97), (64, 64, 0.9), (64, 32, 0.75), (32, 32, 0.6))
_SHORTEST_SPLIT = 128  # terms
_TERMS_OF_OVERHEAD = 16  # for each tile


@functools.cache
def gemm(prices: Prices, m: int, n: int, k: int, batch: int = 1, adds: bool = True) -> float:
    """Tiles run in waves, one on each multiprocessor. If it ``adds``, it reads its result too."""
    splits = [2**i for i in range(prices.gemm_splits.bit_length())]
    splits = [parts for parts in splits if parts == 1 or k // parts >= _SHORTEST_SPLIT]

    def computing(height: int, width: int, share: float, parts: int) -> float:
        rate = share * prices.gemm_flops / prices.multiprocessors
        term = max(2 * height * width / rate, 8 * (height + width) / prices.multiprocessor_bytes)
        tiles = ceil_div(max(m, n), height) * ceil_div(min(m, n), width) * parts * batch
        waves = ceil_div(tiles, prices.multiprocessors)
        return waves * (k / parts + _TERMS_OF_OVERHEAD) * term + (parts > 1) * prices.call

    best = min(computing(*tile, parts) for tile in _TILES for parts in splits)
    moving = 8 * batch * (m * k + k * n + (1 + adds) * m * n) / prices.memory_bytes
    return prices.call + max(best, moving)


def as_real(m: int, n: int, k: int) -> tuple[int, int, int]:
    """A real product with the flops of a complex one, and the bytes of its two largest matrices."""
    return (m, 2 * n, 2 * k) if m >= n else (2 * m, n, 2 * k)


def trsm(prices: Prices, order: int, entries: int) -> float:
    """With right-hand sides of so many entries."""
    return SERIAL_PART + order * entries / prices.trsm_flops


def potrf(prices: Prices, order: int) -> float:
    return prices.call + max(order * CHOLESKY_COLUMN, order**3 / 3 / prices.trsm_flops)


def getrf(prices: Prices, rows: int, columns: int) -> float:
    return prices.call + columns * (prices.lu_column + rows * prices.lu_entry)


def syevd(prices: Prices, order: int) -> float:
    """Below the order of the price, the time goes to a step for each column."""
    return prices.leaf * max(order / 1024, (order / 1024) ** 3)
