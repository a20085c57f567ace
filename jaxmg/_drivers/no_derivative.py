"""An identity that refuses to be differentiated.

It guards what only a custom rule may differentiate, such as a packed factor. Were that rule
missing or lost (see `lasting_rules`), JAX would give a wrong number and no sign of it.
"""

from typing import NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxmg._core.types import Tree


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError(
        "A derivative reached a part of jaxmg that has no rule for it, which is a fault of jaxmg. "
        "If the call is in a scan, try vmap or a Python loop, or JAX 0.12 or later."
    )


_guard = Primitive("jaxmg_no_derivative")
_guard.def_impl(lambda array: array)
_guard.def_abstract_eval(lambda array: array)
mlir.register_lowering(_guard, lambda _, array: [array])
batching.defvectorized(_guard)
ad.primitive_jvps[_guard] = _refuse


def no_derivative(tree: Tree) -> Tree:
    return jax.tree.map(_guard.bind, tree)
