"""The simulator's splits, for data that Python holds."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._coordinator import to_json
from ._native import Error


def partition(
    labels: ArrayLike,
    kind: Literal["iid", "shards", "dirichlet", "quantity"] = "iid",
    *,
    clients: int,
    seed: int = 0,
    alpha: float | None = None,
    per_client: int | None = None,
    examples: int | None = None,
    subject: ArrayLike | None = None,
) -> list[NDArray[np.int64]]:
    """The indices of each client's examples, as a job with this `seed` and `simulation.partition` would deal them.

    With a `subject` for each example, a person's examples stay on one client.
    """
    if kind not in ("iid", "shards", "dirichlet", "quantity"):
        raise Error(f"`kind` must be iid, shards, dirichlet or quantity, which need only the labels, not {kind!r}")
    strata = np.unique(_column("labels", labels), return_inverse=True)[1]
    people = None
    if subject is not None:
        numbers: dict[Any, int] = {}
        people = [numbers.setdefault(person, len(numbers)) for person in _column("subject", subject).tolist()]
        if len(people) != len(strata):
            raise Error(f"there are {len(strata)} labels, but `subject` has {len(people)} entries")
    how = {"kind": kind, "clients": clients, "alpha": alpha, "per_client": per_client, "examples": examples}
    job = {"seed": seed, "data": {"format": "idx"}, "simulation": {"data": "labels", "partition": how}}
    return [np.array(rows, np.int64) for rows in _native.partition(to_json(job), strata.tolist(), people)]


def _column(name: str, values: ArrayLike) -> NDArray[Any]:
    column = np.asarray(values)
    if column.ndim != 1 or np.any(column != column) or (column.dtype == object and None in column.tolist()):
        raise Error(f"`{name}` must have one value for each example, and none that is missing")
    return column
