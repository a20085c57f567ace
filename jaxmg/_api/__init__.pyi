# The names that the stubs of this folder share.

from typing import Literal, TypeAlias, TypedDict

from jax import Array as Array

from jaxmg._core import types
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import resolve

Matrix: TypeAlias = types.PlainArray
AnyMatrix: TypeAlias = types.Matrix  # with a ShardedMatrix, the results are no plain arrays
Tile: TypeAlias = int | None
Mesh: TypeAlias = AnyMesh | None
Specs: TypeAlias = resolve.Specs | None
No: TypeAlias = Literal[False]
Yes: TypeAlias = Literal[True]
Two: TypeAlias = tuple[Array, Array]
Three: TypeAlias = tuple[Array, Array, Array]

class Options(TypedDict, total=False):
    donate: bool
    backend: str
    grid: GridShape | None
