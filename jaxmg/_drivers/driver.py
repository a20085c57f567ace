"""What every routine does around its own work: screen, scale, compute, verify, and report."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxmg._backends.operators import is_opaque
from jaxmg._checks.columns import ScaledColumns
from jaxmg._checks.fingerprint import Fingerprint, fingerprint
from jaxmg._checks.screen import Screened, screen_finite, screen_hermitian
from jaxmg._core.numerics import any_of, standard_promotion
from jaxmg._core.probes import PROBES
from jaxmg._core.progress import stage
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.types import Result, Tree
from jaxmg._core.varying import vary, varying_as, varying_axes
from jaxmg._drivers.batching import as_batch_element
from jaxmg._drivers.no_derivative import no_derivative
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan

Value = TypeVar("Value", Array, DistMatrix)
Changes = Mapping[str, object]  # the tangents of a driver's results, by name


class Outcome(NamedTuple):
    """A matrix that was found, and what else a solve may give."""

    x: DistMatrix
    status: Array
    logdet: Array | None = None
    rcond: Array | None = None
    packed: DistMatrix | None = None


def _to_order_one(_: Plan, of_a: Fingerprint) -> Array:
    return -of_a.largest_exponent


class Screen(NamedTuple):
    """How an input is screened, and by which power of two it is to be scaled."""

    is_hermitian: bool = False
    is_square: bool = True  # so that each device can hold all of its fingerprint
    power: Callable[[Plan, Fingerprint], Array] = _to_order_one
    probes: Callable[..., int] = lambda *_, **__: PROBES  # from the matrix and the options

    def __call__(self, plan: Plan, a: DistMatrix, **options: object) -> Screened:
        of_a = fingerprint(a, self.probes(a, **options), whole=self.is_square)
        if self.is_hermitian:
            status = screen_hermitian(a, of_a, plan.is_promoted)
        else:
            status = of_a.finite_status
        return Screened(a, of_a, status, self.power(plan, of_a))


@dataclasses.dataclass(frozen=True, eq=False)
class driver:
    """A decorator, which makes a driver of ``body(plan, *inputs, **options)``.

    The inputs are pytrees of arrays, and the options are static. As a rule the body returns a named
    tuple with a ``status``, and the driver's status is that of the first step to fail. The body
    runs on bad input too, since a ``cond`` around work in place can cost a copy.

    Attributes:
        screen: A `Screen` for each of the first inputs, which the body then gets as `Screened`.
        check: ``check(plan, *screened, result, **options)`` verifies the result, and gives a
            status. A caller that verifies a later result can pass ``verify=False``.
        scales: The result that is in proportion to the first input. It is scaled back after the
            check, and fails if it overflows.
        results: Those that a failure turns into NaN, with their derivatives.
        tangent: ``tangent(plan, result, *inputs, *tangents, **options)`` gives a dict of the
            results' tangents by name, or the tangent of a bare result. A tangent of zero is None.
        jvp: For a rule that computes the result in its own way: ``jvp(plan, *inputs, *tangents,
            **options)`` gives the result and those tangents.
        opaque: Whether the body may call the backend, which JAX cannot differentiate. A rule
            implies this. Any other body combines drivers, or is called only by an opaque one.
        donates_to: The result that may take the memory of the first input.
    """

    screen: Sequence[Screen | Callable[..., ScaledColumns]] = ()
    check: Callable[..., Array] | None = None
    scales: str | None = None
    results: Sequence[str] = ()
    tangent: Callable | None = None
    jvp: Callable | None = None
    opaque: bool = False
    donates_to: str | None = None

    def __call__(self, body: Callable[..., Result]) -> Callable[..., Result]:
        function: Callable = body
        if self.screen or self.results:
            function = functools.partial(self._guarded, body)
        if self.tangent or self.jvp or self.opaque:
            function = functools.partial(self._with_rule, function)
        made = functools.wraps(body)(functools.partial(function))
        vars(made).update(decorator=self, donates_to=self.donates_to)
        return made

    def _guarded(
        self, body: Callable, plan: Plan, *inputs: object, verify: bool = True, **options: object
    ) -> object:
        with stage("screen"):
            pairs: Iterable = zip(self.screen, inputs, strict=False)
            screened = [screen(plan, a, **options) for screen, a in pairs]
        result = body(plan, *screened, *inputs[len(screened) :], **options)
        status = first_failure(*(a.status for a in screened), result.status)
        if self.check and verify and not plan.is_empty:
            with stage("verify"):
                result = result._replace(status=status)
                status = first_failure(status, self.check(plan, *screened, result, **options))
        if self.scales:
            value, overflowed = scaled_back(getattr(result, self.scales), -screened[0].power)
            result = result._replace(**{self.scales: value})
            status = first_failure(status, overflowed)
        spoil = functools.partial(nan_unless_ok, status)
        spoilt = {name: jax.tree.map(spoil, getattr(result, name)) for name in self.results}
        return result._replace(status=status, **spoilt)

    def _with_rule(
        self, guarded: Callable, plan: Plan, *inputs: object, **options: object
    ) -> object:
        function = as_opaque(plan, functools.partial(guarded, plan, **options))
        if is_opaque.value or not (self.tangent or self.jvp):
            return function(*inputs)
        options.pop("verify", None)
        differentiable = jax.custom_jvp(function)

        @functools.partial(differentiable.defjvp, symbolic_zeros=True)
        @standard_promotion()
        def _(inputs: Sequence[object], given: Sequence[object]) -> tuple[object, object]:
            arguments = *inputs, *map(_none_if_zero, given)
            if self.jvp:
                result, changes = self.jvp(plan, *arguments, **options)
                return result, _tangents_of(result, changes)
            assert self.tangent is not None
            result = differentiable(*inputs)
            changes = self.tangent(plan, result, *arguments, **options)
            for name in self.results:
                changes[name] *= nan_unless_ok(result.status, jnp.float32(1))
            return result, _tangents_of(result, changes)

        return differentiable(*inputs)


def remade(existing: Callable[..., Result], **changes: Any) -> Callable[..., Result]:
    """A driver with the body of an existing one, and with other arguments of its decorator."""
    return dataclasses.replace(vars(existing)["decorator"], **changes)(inspect.unwrap(existing))


def scaled_back(value: Value, power: Array) -> tuple[Value, Array]:
    """2^power times a matrix or a replicated vector, and the status: a failure if it overflows."""
    found = jax.tree.map(lambda x: ldexp(x, power), value)
    overflowed = screen_finite(found) if isinstance(found, DistMatrix) else any_of(jnp.isinf(found))
    return found, flag(overflowed != 0, Status.VERIFICATION_FAILED)


def as_opaque(plan: Plan, function: Callable[..., Result]) -> Callable[..., Result]:
    """Wraps the part of a driver that calls the backend. It must close over no array.

    The elements of a batch run one at a time, or every ``cond`` would run both branches.
    """

    def with_kernels(*arrays: object) -> Result:
        """The form is chosen at each trace, as ``vmap`` makes one after the call has returned."""
        # Right-hand sides may have a wider type than their factor.
        types = (x.dtype for x in jax.tree.leaves(arrays) if x.dtype.kind in "fc")
        dtype = np.result_type(plan.dtype, *types)
        kernels = plan.operators.kernels(dtype) if plan.has_kernels else contextlib.nullcontext()
        with kernels, is_opaque(True), standard_promotion(), varying_as(arrays):
            return vary(function(*vary(no_derivative(arrays))))

    if is_opaque.value:
        return with_kernels
    wrapped: Callable[..., Result] = with_kernels
    if plan.has_kernels:
        wrapped = jax.custom_batching.sequential_vmap(wrapped)
    if plan.free_axes() or (plan.placement.mesh.empty and not plan.is_empty):
        wrapped = as_batch_element(wrapped, plan.free_axes, one_at_a_time=False)
    return wrapped


def no_tangent(tree: Tree) -> Tree:
    return jax.custom_derivatives.zero_from_primal(tree, symbolic_zeros=True)


def _none_if_zero(tangent: object) -> object:
    """That of one input. If only some of its leaves are zero, they become arrays."""
    if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangent)):
        return None
    return jax.tree.map(
        lambda x: ad.zeros_like_aval(x.aval) if isinstance(x, SymbolicZero) else x, tangent
    )


def _tangents_of(result: Any, changes: object) -> object:
    """What a rule gave, in the structure and the distributions of the result."""
    if changes is None:
        return no_tangent(result)
    if isinstance(changes, dict):
        named = {name: _tangents_of(getattr(result, name), x) for name, x in changes.items()}
        return no_tangent(result)._replace(**named)
    if isinstance(changes, DistMatrix):
        changes = changes.to(result.distribution)
    return jax.tree.map(lambda dx, x: vary(dx, varying_axes(x)), changes, result)
