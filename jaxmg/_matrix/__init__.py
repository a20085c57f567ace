"""How a matrix is shared among devices, and moving it from one layout to another."""

# ruff: noqa: F401
from jaxmg._matrix.distribution import Dimension, Distribution, Shape
from jaxmg._matrix.grid import Grid, GridShape
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix, MatrixFunction, Tangent
from jaxmg._matrix.placement import AnyMesh, Placement
