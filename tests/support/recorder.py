"""A source or a target that notes which slices were taken."""

import numpy as np


class Recorder:
    def __init__(self, array, fails_at=None):
        self.array, self.shape, self._fails_at = array, array.shape, fails_at
        self.visits, self.largest = np.zeros(array.shape, int), 0

    def _visit(self, index):
        self.visits[index] += 1
        self.largest = max(self.largest, self.visits[index].size)
        if self._fails_at and self.visits[self._fails_at]:
            raise OSError("the disk has failed")

    def __getitem__(self, index):
        self._visit(index)
        return self.array[index]

    def __setitem__(self, index, values):
        self._visit(index)
        self.array[index] = values
