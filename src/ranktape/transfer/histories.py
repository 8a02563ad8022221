"""Cuts a history into pieces. It only grows, so a piece's size tells its version."""

from pathlib import Path

from ranktape.runformat.history import RECORD_BYTES, whole_records
from ranktape.transfer.items import Piece

HISTORY_PIECE_BYTES = 2048 * RECORD_BYTES  # whole pages; the last piece is sent again as it grows


def history_pieces(size: int) -> tuple[Piece, ...]:
    end, step = whole_records(size), HISTORY_PIECE_BYTES
    return tuple(Piece(at, min(step, end - at), "") for at in range(0, end, step))


def stored_pieces(history: Path) -> tuple[Piece, ...]:
    """Less its holes: a pod that is short of room gives up the oldest pieces."""
    status = history.stat()
    pieces = history_pieces(status.st_size)
    if 512 * getattr(status, "st_blocks", 0) >= status.st_size:
        return pieces
    with history.open("rb", buffering=0) as file:

        def is_stored(piece: Piece) -> bool:
            file.seek(piece.offset)
            return any(file.read(RECORD_BYTES))

        return tuple(filter(is_stored, pieces))
