"""Noting each document's file, row and id, in the order in which readers yield them."""

from array import array
from collections import Counter
from pathlib import Path

import numpy as np

from boundlm.corpus.store import PLACE_TYPE, Origins

_ID_CHARACTERS = 200


class OriginLog:
    def __init__(self) -> None:
        self.places, self._names = array("q"), bytearray(1)
        self._files, self._namesakes = dict[object, int](), Counter[str]()

    def _stored(self, name: str) -> int:
        place = len(self._names)
        self._names += name.replace("\0", " ").encode(errors="replace") + b"\0"
        return place

    def add(self, source: object, row: int, id: str | None = None) -> None:
        if (file := self._files.get(source)) is None:
            file = self._files[source] = self._file(source)
        self.add_place(file, row, id)

    def add_place(self, file: int, row: int, id: str | None) -> None:
        self.places.extend((file, row, self._stored(id[:_ID_CHARACTERS]) if id else 0))

    def _file(self, source: object) -> int:
        """By its name alone. Files that share one are numbered in the order of reading."""
        if not isinstance(source, Path):
            return 0
        self._namesakes[source.name] += 1
        count = self._namesakes[source.name]
        return self._stored(source.name + f" ({count})" * (count > 1))

    def finished(self, cut_texts: list[np.ndarray]) -> Origins | None:
        """`cut_texts` has, for each cut, the text that it fell in."""
        places = np.frombuffer(self.places, PLACE_TYPE)
        if cut_texts:
            places = places.repeat(
                1 + np.bincount(np.concatenate(cut_texts), minlength=len(places))
            )
        return Origins(places, np.frombuffer(self._names, np.uint8)) if len(places) else None
