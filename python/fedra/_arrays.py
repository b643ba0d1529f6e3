"""Arrays to and from the plain tuples that the extension takes."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._native import Error

Weights: TypeAlias = dict[str, NDArray[Any]]
Packed: TypeAlias = list[tuple[str, str, Any, bytes | bytearray]]

# Arithmetic on an array without dimensions gives a NumPy scalar.
_ARRAYS = (np.ndarray, np.generic)


def unpack(packed: Packed) -> Weights:
    return {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in packed}


def pack(weights: object, what: str) -> Packed:
    """`what` names the weights in an error."""
    if not isinstance(weights, Mapping):
        raise Error(f"{what} must be a dict of NumPy arrays by name, not {type(weights).__name__}")
    packed: Packed = []
    for name, array in weights.items():
        if not isinstance(name, str):
            raise Error(f"{what} has the key {name!r}, and tensor names must be text")
        if not isinstance(array, _ARRAYS):
            raise Error(f"in {what}, tensor `{name}` is a {type(array).__name__}, not a NumPy array")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        packed.append((name, _name_of(array.dtype), array.shape, array.tobytes()))
    return packed


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out each time, which takes longer than copying a small tensor."""
    return dtype.name
