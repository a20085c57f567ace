"""The f of `funm`, as the derivative rules see it: a traced function of all the eigenvalues."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxmg._core.types import Arrays, Pair, Tree

# No entry of a result of these depends on another entry. One that is missing here only costs time.
_ELEMENTWISE = frozenset({
    "abs", "acos", "acosh", "add", "add_any", "and", "asin", "asinh", "atan", "atan2", "atanh",
    "bessel_i0e", "bessel_i1e", "broadcast_in_dim", "cbrt", "ceil", "clamp", "complex", "conj",
    "convert_element_type", "copy", "cos", "cosh", "digamma", "div", "eq", "erf", "erf_inv", "erfc",
    "exp", "exp2", "expm1", "floor", "ge", "gt", "imag", "integer_pow", "iota", "is_finite", "le",
    "lgamma", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or",
    "pow", "pvary", "real", "rem", "reshard", "round", "rsqrt", "select_n", "sign", "sin", "sinh",
    "sqrt", "square", "stop_gradient", "sub", "tan", "tanh", "xor",
})  # fmt: skip
_CALLS = frozenset({"jit", "custom_jvp_call", "custom_vjp_call"})


@dataclasses.dataclass(frozen=True)
class SpectralFunction:
    jaxpr: Jaxpr
    constants: Arrays
    has_forward_mode: bool  # to second order; a custom rule may give only a gradient

    @classmethod
    def of(cls, jaxpr: Jaxpr, constants: Arrays, w: Array) -> "SpectralFunction":
        f = cls(jaxpr, constants, has_forward_mode=True)
        try:
            jax.eval_shape(f.slopes_and_bends, w)
        except (NotImplementedError, TypeError, ValueError):
            return cls(jaxpr, constants, has_forward_mode=False)
        return f

    def __call__(self, w: Array) -> Array:
        return jax.core.eval_jaxpr(self.jaxpr, self.constants, w)[0]

    def frozen(self) -> "SpectralFunction":
        """The same function, with no derivative in the values that it closes over."""
        return dataclasses.replace(self, constants=lax.stop_gradient(self.constants))

    def along(self, w: Array, direction: Array) -> Pair:
        """f(w), and the Jacobian times the direction. Without forward mode, its transpose."""
        direction = jnp.zeros_like(w) + direction
        if self.has_forward_mode:
            return jax.jvp(self, (w,), (direction,))
        values, pull_back = jax.vjp(self, w)
        weights = jnp.zeros_like(values) + direction
        change = pull_back(weights)[0].astype(values.dtype)
        if jnp.iscomplexobj(values):
            change -= 1j * pull_back(1j * weights)[0]
        return values, change

    def slopes_and_bends(self, w: Array) -> Pair:
        """f' and f'' of an elementwise f. Without forward mode, the latter is zero."""
        ones = jnp.ones_like(w)
        if self.has_forward_mode:
            return jax.jvp(lambda w: self.along(w, ones)[1], (w,), (ones,))
        slopes = self.along(w, ones)[1]
        return slopes, jnp.zeros_like(slopes)


def traced(f: Callable, w: Array) -> tuple[Jaxpr, Arrays]:
    """f for the eigenvalues of one matrix of the batch ``w``, and what it closes over.

    A rule may be traced after `funm` has returned, so it must not close over what f does.
    """
    whole = jax.typeof(w)
    one = whole.update(shape=w.shape[-1:], sharding=whole.sharding.update(spec=jax.P()))
    closed = jax.make_jaxpr(lambda w: f(w))(one)
    return closed.jaxpr, closed.consts


def for_whole_batch(
    of_one: Callable[..., Tree],
    blank: Callable[..., Tree],
    jaxpr: Jaxpr,
    constants: Arrays,
    values: Array,
    w: Array,
    *others: Array | None,
) -> Tree:
    """Maps ``of_one(constants, values, w, *others)``, with results like ``blank(values)``."""
    mesh = jax.typeof(w).sharding.mesh

    def find(constants: Arrays, values: Array, w: Array, *others: Array | None) -> Tree:
        stacks = values, w, *others
        zeros, bound = blank(values + w), functools.partial(of_one, constants)
        if mesh.explicit_axes and w.ndim > 1 and not is_elementwise(jaxpr, counts_all=True):
            # JAX fails to map the derivative of a softmax over an Explicit axis.
            stacks = jax.sharding.reshard(stacks, jax.NamedSharding(mesh, jax.P()))
        of_all: Callable = functools.reduce(lambda inner, _: jax.vmap(inner), w.shape[:-1], bound)
        return jax.tree.map(jnp.add, zeros, of_all(*stacks))  # a rule must keep the types

    # Outside their mesh, JAX runs operations on Explicit axes only under jit.
    is_outside = mesh.explicit_axes and jax.sharding.get_abstract_mesh().empty
    return (jax.jit(find) if is_outside else find)(constants, values, w, *others)


def is_elementwise(jaxpr: Jaxpr, counts_all: bool = False) -> bool:
    """Whether its operations show that the Jacobian is diagonal.

    Operations that only lead to a ``stop_gradient`` are ignored, unless ``counts_all`` is true. It
    is true within a custom rule, whose derivative may pass through them.
    """
    needed = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        name = equation.primitive.name
        is_stopped = name == "stop_gradient" or needed.isdisjoint(map(id, equation.outvars))
        if is_stopped and not counts_all:
            continue
        needed.update(map(id, equation.invars))
        if name in _CALLS:
            bodies = jaxprs_in_params(equation.params)
            if not all(is_elementwise(body, counts_all or name != "jit") for body in bodies):
                return False
        elif name not in _ELEMENTWISE:
            return False
    return True


def for_each(function: Callable[..., Tree], *stacks: Array, at_once: int | None = None) -> Tree:
    """Maps a function that calls f over the first axes, at most ``at_once`` entries at a time."""
    try:
        if at_once is None or len(stacks[0]) <= at_once:
            return jax.vmap(function)(*stacks)
        # A backward pass computes each strip again; kept, they would add up to the whole Jacobian.
        again = jax.checkpoint(lambda arrays: function(*arrays), prevent_cse=False)
        return lax.map(again, stacks, batch_size=at_once)
    except NotImplementedError:  # f has a callback without a vmap_method
        return lax.map(lambda arrays: function(*arrays), stacks)


def finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def largest(x: Array) -> Array:
    """The largest finite magnitude."""
    return abs(finite_or_zero(x)).max(initial=0)
