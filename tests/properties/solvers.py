"""The routines that are called as `gesv` is. A row here brings all the property tests."""

from collections.abc import Callable
from typing import NamedTuple

from properties import points, systems


class Solver(NamedTuple):
    problem: type  # for the tests of values: `GeneralSystem`, or a subclass with another `matrix`
    points: Callable  # for the tests of derivatives: `points.square` or `points.hermitian`
    fixed_options: dict  # those of the problem's `choices` that the solver does not take


SOLVERS = {"gesv": Solver(systems.GeneralSystem, points.square, {"trans": "N"})}
