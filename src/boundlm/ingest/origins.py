"""Noting each document's file, row and id, in the order in which readers yield them."""

from array import array
from collections import Counter
from pathlib import Path

import numpy as np

from boundlm.corpus.store import PLACE_TYPE, Origins

_ID_CHARACTERS = 200


class OriginLog:
    def __init__(self) -> None:
        self._places, self._names = array("q"), bytearray(1)
        self._files, self._namesakes = dict[object, int](), Counter[str]()
        self.cuts = [np.empty(0, np.int64)]
        """For each cut of `--split sequence`, the text that it fell in."""

    def _stored(self, name: str) -> int:
        place = len(self._names)
        self._names += name.replace("\0", " ").encode(errors="replace") + b"\0"
        return place

    def add(self, source: object, row: int, id: object = None) -> None:
        """A file goes by its name alone. Those that share one are numbered as they come."""
        if source not in self._files and isinstance(source, Path):
            self._namesakes[source.name] += 1
            count = self._namesakes[source.name]
            self._files[source] = self._stored(source.name + f" ({count})" * (count > 1))
        name = 0 if id is None else self._stored(str(id)[:_ID_CHARACTERS])
        self._places.extend((self._files.get(source, 0), row, name))

    def forget_last(self) -> None:
        del self._places[-3:]

    def finished(self) -> Origins | None:
        places = np.frombuffer(self._places, PLACE_TYPE)
        places = places.repeat(1 + np.bincount(np.concatenate(self.cuts), minlength=len(places)))
        return Origins(places, np.frombuffer(self._names, np.uint8)) if len(places) else None
