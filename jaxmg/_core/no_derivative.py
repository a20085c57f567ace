"""An identity that refuses to be differentiated.

For a derivative of a reverse-mode derivative of ``scan``, JAX before 0.12 drops custom rules and
would differentiate what they wrap. With a packed factor, that would silently give a wrong number.
"""

from typing import Any, NoReturn, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


def _refuse(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "JAX dropped a derivative rule of jaxmg, as it does in a second derivative through scan, "
        "fori_loop or lax.map. Use vmap or a Python loop, or forward mode for the inner derivative."
    )


_guard = Primitive("jaxmg_no_derivative")
_guard.def_impl(lambda array: array)
_guard.def_abstract_eval(lambda array: array)
mlir.register_lowering(_guard, lambda _, array: [array])
batching.defvectorized(_guard)
ad.primitive_jvps[_guard] = _refuse


def no_derivative(tree: Tree) -> Tree:
    return jax.tree.map(_guard.bind, tree)
