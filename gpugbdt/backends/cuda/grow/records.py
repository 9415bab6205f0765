"""Chooses the shape of a dense table's row-major records, which records.cuh explains."""

from __future__ import annotations

from typing import NamedTuple

SHARED_PER_PIECE = 64 << 10  # the shared memory that a piece's histogram takes
_LONGEST_PIECE = 16
_WIDE = 256  # columns. From here on, the padding of the longest records matters less than their fewer passes


class RecordShape(NamedTuple):
    lanes: int
    first: int  # the columns in each lane's first piece
    second: int  # and in its second, which may be none

    @staticmethod
    def choose(n_columns: int, shared_limit: int) -> RecordShape:
        """Padding costs as much as real columns do, so 9 columns are 8 + 1, and 41 are twice 16 + 8."""
        most_pieces = 2 if shared_limit >= 2 * SHARED_PER_PIECE else 1
        if n_columns > 2 * _LONGEST_PIECE * most_pieces:
            return RecordShape(2, _LONGEST_PIECE, _LONGEST_PIECE * (most_pieces == 2 and n_columns > _WIDE))
        fitting = [s for s in SHAPES if s.pieces <= most_pieces and s.columns >= n_columns]
        return min(fitting, key=lambda shape: 2 * shape.columns + 3 * shape.pieces)

    @property
    def pieces(self) -> int:
        return 1 + (self.second > 0)

    @property
    def columns(self) -> int:
        return self.lanes * (self.first + self.second)

    @property
    def size(self) -> int:
        return -(-self.columns // 16) * 16

    def panels(self, n_columns: int) -> int:
        return -(-n_columns // self.columns)

    def row_bytes(self, n_columns: int) -> int:
        return self.panels(n_columns) * self.size

    def settings(self) -> dict[str, int]:
        return {"LANES": self.lanes, "FIRST": self.first, "SECOND": self.second}


GENERAL = RecordShape(2, 16, 0)  # serves any number of columns, on any card
SHAPES = [
    *(RecordShape(1, first, second) for first in (4, 8, 16) for second in (0, 1, 2, 4, 8) if second < first),
    *(RecordShape(2, 16, second) for second in (0, 1, 2, 4, 8, 16)),
]
