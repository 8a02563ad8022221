"""Which pieces of a part have arrived, kept beside them so that a copy can be resumed."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path

from ranktape.transfer.items import Item, Piece

_WHOLE = -1
_SPARE_LINES = 1000


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._tags: dict[str, dict[int, str]] = defaultdict(dict)
        self._lines = 0
        with contextlib.suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # cut short by a kill
                    name, offset, tag = json.loads(line)
                    self._tags[name][offset] = tag
                    self._lines += 1

    def lacking(self, item: Item) -> list[Piece]:
        known = self._tags[item.name]
        return [piece for piece in item.pieces if known.get(piece.offset) != piece.tag]

    def has_whole(self, item: Item) -> bool:
        return self._tags[item.name].get(_WHOLE) == item.pieces[0].tag

    def add(self, item: Item, piece: Piece) -> None:
        self._note(item.name, piece.offset, piece.tag)

    def add_whole(self, item: Item) -> None:
        self._note(item.name, _WHOLE, item.pieces[0].tag)

    def forget(self, name: str) -> None:
        if self._tags.pop(name, None):
            self._rewrite()

    def _note(self, name: str, offset: int, tag: str) -> None:
        self._tags[name][offset] = tag
        self._lines += 1
        with self._path.open("a") as file:
            file.write("\n" + json.dumps([name, offset, tag]))
        if self._lines % _SPARE_LINES == 0 and self._lines > 2 * sum(map(len, self._tags.values())):
            self._rewrite()

    def _rewrite(self) -> None:
        rows = [[name, *it] for name, tags in self._tags.items() for it in tags.items()]
        draft = self._path.with_suffix(".new")
        draft.write_text("\n".join(map(json.dumps, rows)))
        draft.replace(self._path)
        self._lines = len(rows)
