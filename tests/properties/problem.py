"""What the routines that solve the same problem share."""

import math

import numpy as np

from properties.programs import pick


class Problem:
    """One instance serves one program. It draws the static options when it is made."""

    sizes = ("tiny", "small", "small", "small")  # to draw from
    is_square = True

    def __init__(self, rng, dtype, shape, columns, **fixed):
        self.dtype, self.eps = dtype, float(np.finfo(dtype).eps)
        self.shape, self.size, self.columns = shape, shape[0], columns
        self.options = {name: pick(rng, values) for name, values in self.choices().items()} | fixed

    @property
    def work(self):
        """About 1 for a matrix of order 50."""
        return math.prod(self.shape) * max(50, min(self.shape)) / 50**3

    def choices(self):
        """By the name of an option, the values to draw from."""
        return {}

    def draw(self, inputs):
        """The arrays of one call, or None for a draw that has no clear answer."""
        raise NotImplementedError

    def lapack(self, *arrays):
        """By name, every result that some routine gives, from LAPACK in the same type."""
        raise NotImplementedError

    def errors(self, found, *arrays):
        """Pairs of a name and a relative error, for the results that ``found`` has."""
        raise NotImplementedError
