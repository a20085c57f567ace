"""The devices of a call, arranged in rows and columns."""

import dataclasses
from typing import TYPE_CHECKING

from jaxmg._core.collectives import Among, Axes, Team

if TYPE_CHECKING:
    from jaxmg._matrix.matrix import Operators

GridShape = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Grid:
    """The device at position p along ``axes`` is in row ``p // columns``, column ``p % columns``.

    Its shape need not be that of the mesh. With no axes, each device works alone.
    """

    axes: Axes
    rows: int
    columns: int
    operators: "Operators | None" = None  # `@` and `to` of the matrices on this grid
    column_major: bool = False  # the positions run down the columns instead

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def is_line(self) -> bool:
        return self.rows == 1 or self.columns == 1

    @property
    def T(self) -> "Grid":
        column_major = not (self.column_major or self.is_line)
        return Grid(self.axes, self.columns, self.rows, self.operators, column_major)

    def reshaped(self, rows: int, columns: int) -> "Grid":
        return Grid(self.axes, rows, columns, self.operators)

    @property
    def as_row(self) -> "Grid":
        """All the devices in one row, so that each holds whole columns of a matrix."""
        return self.reshaped(1, self.size)

    @property
    def as_column(self) -> "Grid":
        return self.as_row.T

    @property
    def alone(self) -> "Grid":
        """Each device by itself, so that it holds all of a matrix."""
        return Grid((), 1, 1, self.operators)

    @property
    def own_row(self) -> Among:
        """The devices that hold the same rows of a matrix as this one."""
        return self._team(self.columns, self.rows if self.column_major else 1)

    @property
    def own_column(self) -> Among:
        """The devices that hold the same columns of a matrix as this one."""
        return self._team(self.rows, 1 if self.column_major else self.columns)

    def _team(self, size: int, stride: int) -> Among:
        if size == 1:
            return ()
        return self.axes if size == self.size else Team(self.axes, size, stride)


def grid_shapes(devices: int) -> list[GridShape]:
    """All that so many devices can form, from one row to one column."""
    return [(rows, devices // rows) for rows in range(1, devices + 1) if devices % rows == 0]
