"""Evaluates a jaxpr with its large linear algebra replaced."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import linear_util, source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, primitives
from jax.interpreters import ad

from jaxmg._core.progress import shows_progress
from jaxmg._core.settings import restored, saved
from jaxmg._core.types import Arrays
from jaxmg._kernels.choice import as_on_gpus, assumed_overlap
from jaxmg._kernels.forms import switch
from jaxmg._launch.gathers import GatherWarning, watched
from jaxmg._launch.whole_function import Split, of_arrays
from jaxmg._planning.meshes import with_auto_axes
from jaxmg._programs import jaxprs, layouts, libraries, rules
from jaxmg._programs.rules import Rule
from jaxmg._programs.site import Site
from jaxmg._programs.stand_in import Original, seeing_originals, stand_in
from jaxmg._programs.survey import ONE_DEVICE, Operation, Policy

Used = tuple[bool, ...] | None  # for each result, whether it is needed; None for all


class Rewriter:
    """For one program, and for the derivatives and batches that JAX later makes of it."""

    def __init__(self, policy: Policy, warned: set[str], splits: bool) -> None:
        self._policy, self._warned = policy, warned
        self._settings = saved(jax.enable_x64, switch, as_on_gpus, assumed_overlap, shows_progress)
        # Whether to add sharding constraints. Until we distribute something, there must be none.
        self._splits = splits
        self._rewritten: dict[tuple[object, Used, bool], Any] = {}

    def call(self, function: Callable, *args: object) -> Any:
        """``function(*args)``, distributed."""
        inputs = Split.of((args, {}))
        jaxpr, outputs = jax.make_jaxpr(of_arrays(function), return_shape=True)(inputs)
        found = self.run(jaxpr.jaxpr, jaxpr.consts, inputs.arrays)
        return jax.tree.unflatten(jax.tree.structure(outputs), found).tree

    def run(self, jaxpr: Jaxpr, constants: Arrays, arrays: Arrays) -> Arrays:
        for operation in self._policy.operations(jaxpr):
            self._note(operation)

        def distributed(constants: Arrays, arrays: Arrays) -> Arrays:
            return self._evaluate(jaxpr, constants, None, *arrays)

        # Unequal shards exist only within jit. This one also holds the backward pass of a grad.
        return (jax.jit(distributed) if self._splits else distributed)(constants, arrays)

    def _note(self, operation: Operation) -> None:
        self._splits |= operation.choice.is_distributed
        if operation.choice.is_gathered and operation.warning not in self._warned:
            warnings.warn(operation.warning, GatherWarning, stacklevel=1)
            self._warned.add(operation.warning)

    def _evaluate(self, jaxpr: Jaxpr, constants: Arrays, used: Used, *arrays: Array) -> Arrays:
        inputs = zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arrays), strict=True)
        values: dict[Var, Any] = dict(inputs)

        def value_of(x: Any) -> Any:
            """Zeros stand for a result that is not used."""
            if isinstance(x, Literal):
                return x.val
            return values[x] if x in values else ad.zeros_like_aval(x.aval)

        for equation, flags in layouts.with_transposes_folded(jaxprs.with_uses(jaxpr, used)):
            with _context_of(equation):
                found = self._replacement(equation, flags)(*map(value_of, equation.invars))
            values.update(zip(equation.outvars, found, strict=True))
        if self._splits:
            for result in layouts.results_made_of_vectors(self._site(), jaxpr):
                values[result] = self._site().by_rows(value_of(result))
        return list(map(value_of, jaxpr.outvars))

    def _replacement(self, equation: JaxprEqn, used: tuple[bool, ...]) -> Callable[..., Arrays]:
        primitive, choice = equation.primitive, self._policy.choose(equation)
        if choice and choice.is_distributed:
            ours = functools.partial(self._by_rule, choice.rule, equation, used)
            return ours if choice.rule.has_own_derivative else self._standing_in(equation, ours)
        if choice and choice.reason == ONE_DEVICE and self._policy.mesh.empty:  # jit may have more
            return lambda a, *others: jaxprs.function_of(equation)(watched(a), *others)
        if libraries.is_lineax_solve(equation):
            body = libraries.body_of_lineax_solve(equation)
            opened = functools.partial(self._evaluate, body.jaxpr, body.consts, None)
            return self._standing_in(equation, opened)
        if primitive in jaxprs.WITH_CUSTOM_RULES:
            return functools.partial(self._with_custom_rules, equation)
        changes = {}
        if primitive in jaxprs.NESTING and not jaxprs.is_ours(equation):
            wanted = jaxprs.used_within(equation, used)
            changes = {name: self._parameter(x, wanted) for name, x in equation.params.items()}
        if primitive is primitives.remat_p and changes.get("policy"):
            changes["policy"] = seeing_originals(changes["policy"])
        function = jaxprs.function_of(equation, **changes)
        return layouts.kept_split(self._site(), equation, function) if self._splits else function

    def _site(self, backend: str = "xla", used: Sequence[bool] = ()) -> Site:
        mesh, context = self._policy.mesh, jax.sharding.get_abstract_mesh()
        mesh = mesh if context.empty or context.explicit_axes else with_auto_axes(mesh)
        return Site(mesh, backend, self._policy.least_size(), self.call, used)

    def _by_rule(
        self, rule: Rule, equation: JaxprEqn, used: Sequence[bool], *arrays: Array
    ) -> Arrays:
        assert rule.replacement is not None
        auto_would = rule.size(equation) >= self._policy.size_for_auto(rule.factorisation)
        site = self._site("auto" if auto_would else "xla", used)
        types: list[Any] = [x.aval for x in equation.outvars]
        with restored(self._settings):
            # A result may have more bits than an operand, and JAX then works in those.
            precise = (
                jnp.asarray(x, jnp.result_type(x, jnp.finfo(types[0].dtype).dtype)) for x in arrays
            )
            found = rule.replacement(site, *precise, **rules.parameters_of(equation))
            return list(map(_of_type, types, found))

    def _standing_in(self, equation: JaxprEqn, ours: Callable) -> Callable[..., Arrays]:
        return functools.partial(stand_in, Original(equation, self.call), ours)

    def _with_custom_rules(self, equation: JaxprEqn, *arrays: Array) -> Arrays:
        def distributed(function: linear_util.WrappedFun) -> linear_util.WrappedFun:
            call = functools.partial(self.call, function.call_wrapped)
            return linear_util.wrap_init(call, debug_info=function.debug_info)

        parameters = equation.primitive.get_bind_params(equation.params)
        parameters["subfuns"] = tuple(map(distributed, parameters["subfuns"]))
        return equation.primitive.bind(*arrays, **parameters)

    def _parameter(self, value: Any, used: Used) -> Any:
        """A parameter of an equation, with any jaxprs in it rewritten."""
        if isinstance(value, Jaxpr | ClosedJaxpr):
            key = value, used, self._splits
            if key not in self._rewritten:
                self._rewritten[key] = self._jaxpr(value, used)
            return self._rewritten[key]
        if isinstance(value, tuple) and any(isinstance(x, Jaxpr | ClosedJaxpr) for x in value):
            return getattr(value, "_make", tuple)(self._parameter(x, used) for x in value)
        return value

    def _jaxpr(self, given: Any, used: Used) -> Any:
        """Before JAX 0.11, a jaxpr without constants has a class of its own, which remat takes."""
        is_closed = isinstance(given, ClosedJaxpr)
        jaxpr, constants = (given.jaxpr, given.consts) if is_closed else (given, ())
        if not any(map(_may_change, jaxprs.all_equations(jaxpr))):
            return given
        evaluate = functools.partial(self._evaluate, jaxpr, constants, used)
        types = [x.aval for x in jaxpr.invars]
        found = jax.make_jaxpr(evaluate)(*types)
        if found.consts:  # only jit is sure to take them
            found = jax.make_jaxpr(jax.jit(evaluate))(*types)
        return found if is_closed else found.jaxpr


def _may_change(equation: JaxprEqn) -> bool:
    has_rule = rules.rule_for_primitive(equation) or layouts.has_rule(equation)
    hides_some = equation.primitive in jaxprs.WITH_CUSTOM_RULES or libraries.is_lineax_solve(
        equation
    )
    return bool(has_rule or hides_some)


@contextlib.contextmanager
def _context_of(equation: JaxprEqn) -> Iterator[None]:
    """As `jax.core.eval_jaxpr` sets it: the source line, the name for profiles, and the mesh."""
    source = equation.source_info
    names = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=names), equation.ctx.manager:
        yield


def _of_type(aval: Any, array: Array) -> Array:
    """With the dtype and the Explicit axes that the rest of the program was traced for."""
    array = (array if aval.dtype.kind == "c" else array.real).astype(aval.dtype)
    return jax.sharding.reshard(array, aval.sharding) if aval.sharding.mesh.explicit_axes else array
