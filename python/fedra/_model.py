"""Predictions of a saved model, for a table in memory."""

import importlib
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._results import Run

_EPOCH, _DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")


class Model:
    """A built-in model of a table, or a study's `glm`. `load` makes one."""

    def __init__(self, saved: _native.Saved) -> None:
        self._saved = saved

    def predict(self, table: Any, *, threshold: float | None = None, explain: int = 0) -> Any:
        """The columns of `fedra predict`, for a pandas or Arrow table or a dict of columns, as the same kind."""
        names = list(getattr(table, "column_names", None) or table.keys())
        read = self._saved.reads([str(name) for name in names])
        given = [
            (str(name), _stored(table[name]) if is_read else []) for name, is_read in zip(names, read, strict=True)
        ]
        returned, doubts = self._saved.predict(given, threshold, explain)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        columns = {name: np.array(it, object) if isinstance(it, list) else np.frombuffer(it) for name, it in returned}
        if hasattr(table, "iloc"):
            return importlib.import_module("pandas").DataFrame(columns, index=table.index)
        return importlib.import_module("pyarrow").table(columns) if hasattr(table, "column_names") else columns


def load(run: Run | str | os.PathLike[str], *, analysis: str | None = None) -> Model:
    """Opens a run, its folder or its model file. `analysis` names a study's `glm`, if it has several."""
    return Model(_native.Saved(run.folder if isinstance(run, Run) else Path(run), analysis))


def _stored(column: Any) -> tuple[bytes, bool] | list[str]:
    if hasattr(getattr(column, "type", None), "value_type"):
        # NumPy would get a dictionary's missing values as one of its levels.
        column = column.cast(column.type.value_type)
    values = np.asarray(column)
    if values.ndim != 1:
        raise _native.Error("each column must have one value for each row, and a name of its own")
    if values.dtype.kind == "M":
        return ((values - _EPOCH) / _DAY).tobytes(), True
    if values.dtype.kind == "m":
        return (values / np.timedelta64(1, "s")).tobytes(), False
    if values.dtype == np.float64 or (values.dtype.kind in "iu" and np.all(np.abs(values) < 2**53)):
        return values.astype(np.float64).tobytes(), False
    # A float32 goes by its own digits, so that the code 2.3 does not become 2.299999952.
    return ["" if value is None or type(value).__name__ == "NaTType" else str(value) for value in values]
