"""Reads pickles of plain data and NumPy arrays. Whatever else a file names is refused, never run."""

import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.errors import InputError

MAX_BYTES = 2**31


class _Dtype:
    """Keeps only the byte order of a dtype's saved state, whose flags could pass bytes off as pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        self.checked = np.dtype(str(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.checked = self.checked.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        version, shape, dtype, fortran, data = state
        if dtype.checked.hasobject and len(data) != math.prod(shape):
            raise pickle.UnpicklingError("an array's shape does not fit its items")
        super().__setstate__((version, shape, dtype.checked, fortran, data))


def _empty(*_: Any) -> np.ndarray:
    """Stands in for `_reconstruct`, whose arguments could ask for any amount of memory."""
    return _Array(0)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.checked)[0]


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.checked).reshape(shape, order=order)


ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,  # only ever an argument of `_reconstruct`; called, it could read raw memory
    ("numpy.core.multiarray", "_reconstruct"): _empty,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # how protocol 2 writes bytes
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = (module.replace("numpy._core", "numpy.core"), name)
        if wanted not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return ALLOWED[wanted]


def read_pickle(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a pickle")
    with path.open("rb") as file:
        try:
            return _Unpickler(file).load()
        except Exception as error:  # a damaged pickle can raise almost anything
            raise InputError(f"{path} is not a whole pickle of plain data and arrays: {error}") from None
