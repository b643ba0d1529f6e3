"""What a client is given, and the checks on what it returns."""

import json
import numbers
import secrets
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Packed, Weights, pack, unpack
from ._native import Error

RawContext: TypeAlias = tuple[int, str, int, float, str, Packed, int, int, Packed]
Singles: TypeAlias = list[tuple[str, str, float]]
Sums: TypeAlias = list[tuple[str, Any, list[float]]]
Answer: TypeAlias = tuple[Packed, int, Singles, Sums, Packed]

NO_EVALUATION: Answer = ([], 0, [], [], [])
NO_GRADIENTS = (
    "record-level privacy needs each person's gradient; use `fedra.torch.Client` or a client with `people` and "
    '`gradients`, or set `privacy.unit = "client"`'
)
# What each algorithm needs of a client.
PARTS = {
    "fedprox": "add the proximal term",
    "fednova": "take steps of plain SGD and report `steps`",
    "scaffold": "add `context.correction` to the gradients of plain SGD and report `steps`",
}
_MAX_EXAMPLES = 10**10
_RETURNS = {"fit": ("weights", "examples", "metrics"), "evaluate": ("examples", "metrics")}


@dataclass(frozen=True)
class Sum:
    """Marks a metric, a number or an array, to be added up over the clients instead of averaged."""

    value: ArrayLike


@dataclass(frozen=True)
class Max:
    """Marks a metric of which the largest client's value is reported. Secure aggregation rules that out."""

    value: SupportsFloat


@dataclass(frozen=True)
class Min:
    """Marks a metric of which the smallest client's value is reported. Secure aggregation rules that out."""

    value: SupportsFloat


Metrics: TypeAlias = Mapping[str, SupportsFloat | Sum | Max | Min]


@dataclass
class Context:
    """What a client is told about its turn."""

    round: int
    """From 1."""
    name: str
    seed: int
    """This client's own in this round, and the same if the round is repeated. Whoever has the job can work it out."""
    learning_rate: float
    """This round's, by the job's schedule and decay. A `learning_rate` in `config` takes its place."""
    training: dict[str, Any]
    """The job's `[training]` table, with its defaults."""
    config: dict[str, Any]
    """The job's `[config]` table, with what the `configure` hook adds and then this site's own values."""
    state: Weights
    """Arrays that `fit` may change, kept for this client across rounds and restarts. They are never sent."""
    secret_seed: int = field(default_factory=lambda: secrets.randbits(63), repr=False)
    """For randomness that must stay secret, such as noise. Only in a simulation does it follow the job's seed."""
    run_id: int = 0
    """Tells this run from others, and stays the same when it resumes."""
    correction: Weights = field(default_factory=dict, repr=False)
    """Under SCAFFOLD, what `fit` must add to each parameter's gradient."""


class Client(Protocol):
    """Any object with `fit`. It may also have `evaluate(weights, context)`, which returns `(examples, metrics)`."""

    def fit(self, weights: Weights, context: Context, /) -> tuple[Weights, int, Metrics]: ...


class Raised(Error):
    """A client's own code raised `__cause__`."""

    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.report = f"{name} raised:\n{''.join(traceback.format_exception(cause)).rstrip()}"


def read_context(raw: RawContext) -> Context:
    number, name, seed, learning_rate, tables, state, secret_seed, run_id, correction = raw
    training, config = json.loads(tables)
    return Context(
        number, name, seed, learning_rate, training, config, unpack(state), secret_seed, run_id, unpack(correction)
    )


def take_turn(make: Callable[[], Any], kind: str, weights: Packed, raw: RawContext | None, people: list[int]) -> Any:
    """Calls the client's method of this `kind`, and checks what it returns. Only `people` has no context."""
    context = read_context(raw) if raw else None
    try:
        client = make()
        lack = _lack(client, kind, context)
        if kind == "evaluate" and not hasattr(client, kind):
            return NO_EVALUATION
        elif lack:
            returned = None
        elif context is None:
            returned = client.people(), list(getattr(client, "frozen", ()))
        else:
            returned = getattr(client, kind)(unpack(weights), *[people] * (kind == "gradients"), context)
    except Exception as cause:
        raise Raised(context.name if context else "a client", cause) from cause
    if lack:
        raise Error(lack)
    if context is None:
        return returned
    if kind == "gradients":
        return _read_gradients(returned, {name: (len(people), *shape) for name, _, shape, _ in weights})
    return read_answer(kind, returned, context)


def _lack(client: object, kind: str, context: Context | None) -> str | None:
    if context is None and not (hasattr(client, "people") and hasattr(client, "gradients")):
        return NO_GRADIENTS
    algorithm = context.training["algorithm"] if context and kind == "fit" else None
    if algorithm in PARTS and algorithm not in getattr(client, "algorithms", ()):
        return f'it does not {PARTS[algorithm]}; a client that does says `algorithms = ("{algorithm}",)`'
    return None


def _read_gradients(returned: object, shapes: Mapping[str, tuple[int, ...]]) -> list[tuple[str, bytes]]:
    if not isinstance(returned, Mapping):
        raise Error(f"`gradients` must return a dict of arrays by name, not {type(returned).__name__}")
    for name, array in returned.items():
        if name not in shapes or np.shape(array) != shapes[name]:
            raise Error(f"`gradients` must give each tensor of the model with a first axis of people, unlike `{name}`")
    with np.errstate(over="ignore"):
        return [(name, np.asarray(array, np.float32).tobytes()) for name, array in returned.items()]


def read_answer(kind: str, returned: object, context: Context) -> Answer:
    parts = _RETURNS[kind]
    if not isinstance(returned, tuple | list) or len(returned) != len(parts):
        got = f"{len(returned)} values" if isinstance(returned, tuple | list) else type(returned).__name__
        raise Error(f"`{kind}` must return ({', '.join(parts)}), not {got}")
    *weights, examples, metrics = returned
    if not isinstance(examples, numbers.Integral) or isinstance(examples, bool):
        raise Error(f"its examples must be a whole number, not {type(examples).__name__}")
    if not 0 <= int(examples) <= _MAX_EXAMPLES:
        raise Error(f"it claims {examples} examples")
    singles, sums = read_metrics(metrics)
    if kind == "evaluate":
        return [], int(examples), singles, sums, []
    return pack(weights[0], "its weights"), int(examples), singles, sums, pack(context.state, "its state")


def read_metrics(metrics: object) -> tuple[Singles, Sums]:
    if not isinstance(metrics, Mapping):
        raise Error(f"its metrics must be a dict, not {type(metrics).__name__}")
    singles, sums = [], []
    for name, value in metrics.items():
        if not (isinstance(name, str) and 0 < len(name.encode()) <= 64 and name.isprintable()):
            raise Error(f"a metric is named {name!r}, and names must be text of 1 to 64 bytes")
        try:
            if isinstance(value, Sum):
                array = np.asarray(value.value, dtype=float)
                sums.append((name, array.shape, array.ravel().tolist()))
            elif isinstance(value, Max | Min):
                singles.append((name, "max" if isinstance(value, Max) else "min", value.value.__float__()))
            else:
                singles.append((name, "mean", value.__float__()))
        except (AttributeError, TypeError, ValueError, RuntimeError):
            raise Error(f"metric `{name}` must be a number, or an array of numbers in `fedra.Sum`") from None
    return singles, sums
