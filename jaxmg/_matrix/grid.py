"""The devices of a call, arranged in rows and columns."""

import dataclasses

from jaxmg._core.collectives import Among, Axes, Team

GridShape = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Grid:
    """The device at position p along ``axes`` is in row ``p // columns``, column ``p % columns``.

    Its shape need not be that of the mesh.
    """

    axes: Axes
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def own_row(self) -> Among:
        """The devices that hold the same rows of a matrix as this one."""
        return self._team(self.columns, 1)

    @property
    def own_column(self) -> Among:
        """The devices that hold the same columns of a matrix as this one."""
        return self._team(self.rows, self.columns)

    def _team(self, size: int, stride: int) -> Among:
        if size == 1:
            return ()
        return self.axes if size == self.size else Team(self.axes, size, stride)


def grid_shapes(devices: int) -> list[GridShape]:
    """All that so many devices can form, from one row to one column."""
    return [(rows, devices // rows) for rows in range(1, devices + 1) if devices % rows == 0]
