"""Keeps what was costly to make of an episode's frames, so that every later epoch need not decode them."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property
from typing import IO

import numpy as np
import torch
from torch import Tensor


class Scratch:
    """Named tensors in a nameless temporary file, which ends with the process however that ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._places: dict[Hashable, tuple[int, list[str]]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scratch, ()  # a copy begins empty

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def get(self, key: Hashable, make: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        with self._lock:
            if key in self._places:
                self._file.seek(self._places[key][0])
                return {name: torch.from_numpy(np.load(self._file)) for name in self._places[key][1]}
        made = make()
        with self._lock, suppress(OSError):  # a full disk costs only time
            start = self._file.seek(0, 2)
            for values in made.values():
                np.save(self._file, values.contiguous().numpy())
            self._places[key] = start, list(made)
        return made

    def clear(self) -> None:
        with self._lock:
            if self._places:
                self._file.truncate(0)
            self._places.clear()
