"""The conversions that the extension leaves to NumPy: all but an array of the right type and layout."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from troupe._error import Error

Array = NDArray[Any]

_QUANTIZED = {"qint8": "int8", "quint8": "uint8", "qint16": "int16", "quint16": "uint16", "qint32": "int32"}
_FOUR_BITS = {"int4": range(-8, 8), "uint4": range(16)}


def convert(value: object, dtype: str, name: str) -> Array:
    """`value` as a dense array that has the bytes of `dtype`, or, for strings, as one of bytes objects."""
    try:
        if dtype == "string":
            return _to_strings(value)
        if dtype in ("resource", "variant", "unknown"):
            raise ValueError("NumPy has no such type")
        array = _to_numbers(value, dtype)
        if dtype == "bfloat16":
            return _to_bfloat16(_cast(array, np.dtype("float32")))
        if dtype in _FOUR_BITS:
            return _to_four_bits(_cast(array, np.dtype("int8")), _FOUR_BITS[dtype])
        if dtype.startswith("float8"):
            return _to_float8(_cast(array, np.dtype("float64")), _float8_type(dtype))
        return _cast(array, np.dtype(_QUANTIZED.get(dtype, dtype)))
    except (TypeError, ValueError, OverflowError) as error:
        raise Error("INVALID_ARGUMENT", f"'{name}' must be fed {dtype}, but {error}") from None


def from_strings(elements: list[bytes], shape: list[int]) -> Array:
    return np.array(elements, dtype=object).reshape(shape)


def from_bits(bits: Array, dtype: str) -> Array:
    """The values of a type that NumPy lacks. bfloat16 widens to float32 unless ml_dtypes is installed."""
    if dtype in _QUANTIZED:
        return bits.view(_QUANTIZED[dtype])
    if dtype in _FOUR_BITS:
        low = bits.astype(np.int8) & 15
        return np.asarray((low ^ 8) - 8, np.int8) if dtype == "int4" else np.asarray(low, np.uint8)
    if dtype.startswith("float8"):
        return bits.view(_float8_type(dtype))
    try:
        bfloat16: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return bits.view(bfloat16)


def _to_strings(value: object) -> Array:
    # Going by way of NumPy's own string types would drop trailing zero bytes.
    given = np.asarray(value, dtype=object)
    strings = []
    for element in given.flat:
        if not isinstance(element, str | bytes):
            raise TypeError(f"was given {type(element).__name__}")
        strings.append(element.encode() if isinstance(element, str) else element)
    return from_strings(strings, list(given.shape))


def _to_numbers(value: object, dtype: str) -> Array:
    array = np.asarray(value)
    kind = array.dtype.kind
    if kind == "f" and dtype == "uint64" and isinstance(value, list | tuple):
        # NumPy rounds a list of integers if only some of them fit int64.
        exact = np.array(value, dtype=object)
        if all(isinstance(number, int) and number >= 0 for number in exact.flat):
            return exact.astype(np.uint64)
    if array.dtype.name.startswith(("bfloat16", "float8", *_FOUR_BITS)):  # Those of ml_dtypes.
        return array.astype(np.float32)
    if kind in "biufc":
        return array
    if array.dtype.names is not None and len(array.dtype.names) == 1:  # TensorFlow's quantized types.
        return np.asarray(array[array.dtype.names[0]])
    raise TypeError(f"was given {array.dtype.name if array.ndim else type(value).__name__}")


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """A dense copy. Floating types may round, and no other change of value is allowed."""
    if np.can_cast(array.dtype, dtype):
        return array.astype(dtype, order="C")
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"was given {array.dtype.name}")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, order="C")
        if dtype.kind in "fc":
            changed = np.isinf(cast) & np.isfinite(array)
        else:
            changed = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
    if np.count_nonzero(changed):
        raise ValueError(f"that cannot hold {array[changed].flat[0]}")
    return cast


def _to_bfloat16(array: Array) -> Array:
    bits = array.view(np.uint32).astype(np.int64)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(array), 0x7FC0, nearest_even).astype(np.uint16)


def _to_four_bits(array: Array, values: range) -> Array:
    outside = (array < values.start) | (array >= values.stop)
    if np.count_nonzero(outside):
        raise ValueError(f"that cannot hold {array[outside].flat[0]}")
    return np.asarray(array & 15, np.uint8)


def _float8_type(dtype: str) -> np.dtype[Any]:
    try:
        found: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), dtype))
    except (ImportError, AttributeError):
        raise Error("UNIMPLEMENTED", f"NumPy has no {dtype}; run `pip install -U ml_dtypes`") from None
    return found


def _to_float8(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, order="C")
        wide = cast.astype(np.float64)
    changed = (np.isinf(wide) != np.isinf(array)) | (np.isnan(wide) != np.isnan(array))
    if np.count_nonzero(changed):
        raise ValueError(f"that cannot hold {array[changed].flat[0]}")
    return cast.view(np.uint8)
