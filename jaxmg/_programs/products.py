"""``dot_general``, as a product of matrices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import Array, lax

from jaxmg._core.types import Arrays
from jaxmg._drivers.matmul import MATMUL, unverified_matmul
from jaxmg._launch.call import run
from jaxmg._planning.arg_spec import MOST_NARROW
from jaxmg._planning.operands import plan_product
from jaxmg._programs.site import Site

Axes = Sequence[int]
Dimensions = tuple[tuple[Axes, Axes], tuple[Axes, Axes]]  # contracted and batch, of each operand


class _Operand(NamedTuple):
    shape: tuple[int, ...]
    summed: Axes
    batch: Axes

    @property
    def free(self) -> Axes:
        return [k for k in range(len(self.shape)) if k not in (*self.summed, *self.batch)]

    def sizes(self, axes: Axes) -> tuple[int, ...]:
        return tuple(self.shape[k] for k in axes)

    @property
    def sums_first(self) -> bool:
        return min(self.summed, default=len(self.shape)) < min(self.free, default=len(self.shape))

    def as_matrix(self, array: Array) -> Array:
        """Its leading axis stays in front, so that a split by rows stays one."""
        rows, columns = (self.summed, self.free) if self.sums_first else (self.free, self.summed)
        sides = math.prod(self.sizes(rows)), math.prod(self.sizes(columns))
        return array.transpose(*self.batch, *rows, *columns).reshape(self.sizes(self.batch) + sides)


def _operands(a: Any, b: Any, dimensions: Dimensions) -> tuple[_Operand, _Operand]:
    summed, batch = dimensions
    return _Operand(a.shape, summed[0], batch[0]), _Operand(b.shape, summed[1], batch[1])


def sides(a: Any, b: Any, dimensions: Dimensions) -> tuple[int, ...]:
    """M, K and N."""
    left, right = _operands(a, b, dimensions)
    return tuple(
        map(math.prod, (left.sizes(left.free), left.sizes(left.summed), right.sizes(right.free)))
    )


def dot_general(
    site: Site,
    a: Array,
    b: Array,
    *,
    dimension_numbers: Dimensions,
    precision: object,
    preferred_element_type: Any,
    out_sharding: object,
) -> Arrays:
    left, right = _operands(a, b, dimension_numbers)
    rows, terms, columns = sides(a, b, dimension_numbers)
    shortest = min(rows, terms, columns)
    if shortest == 1 or shortest <= min(MOST_NARROW, site.min_size - 1):
        # XLA does well with a few vectors, once it knows that the large matrix is split.
        a = _split(site, a) if shortest == columns else a
        b = _split(site, b) if shortest == rows else b
        options: dict[str, Any] = {"precision": precision, "out_sharding": out_sharding}
        c = lax.dot_general(
            a, b, dimension_numbers, preferred_element_type=preferred_element_type, **options
        )
        return [_split(site, c) if shortest == terms else c]

    a, b = site.by_rows(left.as_matrix(a)), site.by_rows(right.as_matrix(b))
    trans = "T" if left.sums_first else "N", "N" if right.sums_first else "T"
    plan, of_a, of_b, of_c = plan_product(MATMUL, a, b, trans, None, site.mesh, None, "xla", None)
    c = run(plan, unverified_matmul, [(a, of_a), (b, of_b)], of_c, trans=trans)
    return [c.reshape(left.sizes([*left.batch, *left.free]) + right.sizes(right.free))]


def _split(site: Site, array: Array) -> Array:
    """Along its first long axis."""
    long = site.long_axes(array.shape)
    return site.split(array, long[0]) if long else array
