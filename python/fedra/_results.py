"""A finished run, as Python sees it."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Weights

_ELEMENT = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")
_MAX_VALUES = 1 << 14


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    summary: dict[str, Any]
    """As in `summary.json`."""
    rounds: list[dict[str, Any]] = field(repr=False)
    """As in `rounds.jsonl`. A site has none."""
    weights: Weights = field(repr=False)
    results: dict[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)
    """A study's tables, by the names of their files under `results/`. `pandas.DataFrame` takes each."""


def read_tables(text: str) -> dict[str, list[dict[str, Any]]]:
    """Each table as a list of rows, from its columns' names and its cells."""
    tables = json.loads(text).items()
    return {name: [dict(zip(columns, row, strict=True)) for row in rows] for name, (columns, rows) in tables}


def read_record(text: str) -> dict[str, Any]:
    """A round or a summary, with each summed array in one piece again."""
    record: dict[str, Any] = json.loads(text, object_hook=_join_metrics)
    return record


def _join_metrics(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _join_arrays(value) if key.endswith("metrics") and isinstance(value, dict) else value
        for key, value in table.items()
    }


def _join_arrays(metrics: dict[str, Any]) -> dict[str, Any]:
    elements: dict[str, dict[tuple[int, ...], str]] = {}
    for key in metrics:
        if match := _ELEMENT.fullmatch(key):
            elements.setdefault(match[1], {})[tuple(map(int, match[2].split(",")))] = key
    for name, keys in elements.items():
        shape = [index + 1 for index in max(keys)]
        # Clients name their metrics freely, so what only looks like an array stays as it is.
        if name not in metrics and max(shape) <= _MAX_VALUES and np.prod(shape, dtype=float) == len(keys):
            metrics[name] = np.reshape([metrics.pop(keys[index]) for index in sorted(keys)], shape)
    return metrics
