"""Store a tree of dataclasses as JSON and .npy files, and map its arrays back into memory.

Mapped arrays cost nothing to open, and all processes on a machine share one copy. Nothing is
pickled: the classes follow from the type hints, so their field names are a stored format.
"""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel
from scipy import sparse

Stored = TypeVar("Stored")
_CSR_PARTS = ("data", "indices", "indptr")


def save(folder: Path, name: str, value: Stored, kind: type[Stored]) -> None:
    """Write NAME.json, and a file NAME.FIELD.npy for each array. Only `kind`'s fields are kept."""
    (folder / f"{name}.json").write_text(json.dumps(_pack(folder, name, value, kind)))


def load(folder: Path, name: str, kind: type[Stored]) -> Stored:
    """Open what `save` wrote. Its arrays are read-only."""
    return _unpack(folder, json.loads((folder / f"{name}.json").read_text()), kind)


def _required(hint: Any) -> Any:
    """The hint without `| None`."""
    if get_origin(hint) in (Union, UnionType):
        (hint,) = set(get_args(hint)) - {NoneType}
    return hint


def _field_hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _pack(folder: Path, name: str, value: Any, hint: Any) -> Any:
    hint = _required(hint)
    match value:
        case np.ndarray():
            np.save(folder / f"{name}.npy", np.ascontiguousarray(value), allow_pickle=False)
            return {"array": f"{name}.npy"}
        case sparse.csr_array():
            # SciPy would copy wider indices when it opens them.
            indices = sparse.safely_cast_index_arrays(value, _index_type(value))
            parts = zip(_CSR_PARTS, (value.data, *indices), strict=True)
            return {"shape": list(map(int, value.shape))} | {
                part: _pack(folder, f"{name}.{part}", array, Any) for part, array in parts
            }
        case BaseModel():
            return value.model_dump_json()
        case dict():
            return [
                [key, _pack(folder, f"{name}.{number}", each, get_args(hint)[1])]
                for number, (key, each) in enumerate(value.items())
            ]
    if is_dataclass(value):
        return {
            field: _pack(folder, f"{name}.{field}", getattr(value, field), kind)
            for field, kind in _field_hints(hint).items()
        }
    return value


def _index_type(matrix: sparse.csr_array) -> type:
    return np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64


def _unpack(folder: Path, value: Any, hint: Any) -> Any:
    hint = _required(hint)
    if value is None:
        return None
    if isinstance(value, dict) and "array" in value:
        return np.asarray(np.load(folder / Path(value["array"]).name, mmap_mode="r"))
    if hint is sparse.csr_array:
        parts = tuple(_unpack(folder, value[part], Any) for part in _CSR_PARTS)
        return sparse.csr_array(parts, shape=tuple(value["shape"]))
    if get_origin(hint) is dict:
        return {key: _unpack(folder, each, get_args(hint)[1]) for key, each in value}
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return hint.model_validate_json(value)
    if isinstance(hint, type) and is_dataclass(hint):
        hints = _field_hints(hint)
        return hint(**{name: _unpack(folder, each, hints[name]) for name, each in value.items()})
    return value
