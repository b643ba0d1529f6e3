"""A Flower client or ClientApp, unchanged, as a Fedra client.

run = fedra.simulate(
    job,
    lambda index: fedra.flower.Client(app, node_config={"partition-id": index, "num-partitions": 10}),
    clients=10,
    initial=fedra.flower.weights(initial_arrays),
)
"""

from __future__ import annotations

import hashlib
import math
import os
import time
import traceback
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Flower reads these as it is imported. A site should contact nobody but its coordinator.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

import flwr.app
import flwr.client
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, Metadata, RecordDict
from flwr.app.message.message import make_message
from flwr.clientapp import ClientApp
from flwr.common import Code, Parameters, parameters_to_ndarrays, serde
from flwr.proto.recorddict_pb2 import RecordDict as StoredRecords

from . import Context, Error, Weights

__all__ = ["Client", "arrays", "weights"]

_STATE = "flower"
# An update has room for few metrics, and a long list is more often a history than a figure for each class.
_LONGEST_METRIC = 16
# Each with what takes its place.
_SERVER_MODS = {
    "secaggplus_mod": "`secure_aggregation.enabled = true`",
    "fixedclipping_mod": "`[privacy]` with a `clip`",
    "adaptiveclipping_mod": '`[privacy]` with `clip = "adaptive"`',
}


def weights(arrays: Sequence[NDArray[Any]] | ArrayRecord | Parameters) -> Weights:
    """Flower's arrays as Fedra's weights, for `initial`. A list's are named "0", "1" and so on, as Flower does."""
    if isinstance(arrays, ArrayRecord):
        return {name: array.numpy() for name, array in arrays.items()}
    if isinstance(arrays, Parameters):
        arrays = parameters_to_ndarrays(arrays)
    if not isinstance(arrays, list | tuple):
        raise Error(f"expected a list of arrays, an ArrayRecord or Parameters, not {type(arrays).__name__}")
    return {str(position): np.array(array) for position, array in enumerate(arrays)}


def arrays(weights: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Weights that began as a list, as that list again. Sorting by name would put "10" before "2"."""
    positions = _positions(len(weights))
    if set(weights) != set(positions):
        raise Error("these weights have names and no order; pick them by name: [weights[name] for name in order]")
    return [weights[position] for position in positions]


class Client:
    """Runs a Flower client in this process, with the messages that Flower's FedAvg would send it.

    The job's `[config]` is both each message's config and the `run_config`.

    Args:
        app: A `NumPyClient`, a `Client`, or a `ClientApp` of either kind, whose mods and lifespan run too.
        node_config: The app's `context.node_config`, such as `{"partition-id": 0, "num-partitions": 10}`.
        order: The weights' names, in the order of the app's list of arrays. It is needed only when `initial` has
            names of its own and the app reads the arrays as a list.
        arrayrecord_key, configrecord_key, weighted_by_key: As for `FedAvg` on the Message API.
    """

    def __init__(
        self,
        app: ClientApp | flwr.client.NumPyClient | flwr.client.Client,
        *,
        node_config: Mapping[str, bool | int | float | str] | None = None,
        order: Iterable[str] | None = None,
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        weighted_by_key: str = "num-examples",
    ) -> None:
        if isinstance(app, flwr.client.NumPyClient | flwr.client.Client):
            if node_config is not None:
                raise Error("only a ClientApp reads `node_config`; give this client its partition yourself")
            client = app.to_client()
            app = ClientApp(client_fn=lambda context: client)
        if not isinstance(app, ClientApp):
            raise Error(
                f"`app` must be a NumPyClient, a Client or a ClientApp, not {app!r}; "
                "a function goes in ClientApp(client_fn=...)"
            )
        # Flower has no public way to ask which kind an app is.
        self._has_client_fn = app._call is not None
        self._keys = (arrayrecord_key, configrecord_key, weighted_by_key)
        if self._has_client_fn and self._keys != ("arrays", "config", "num-examples"):
            raise Error("the record keys apply only to a ClientApp with @app.train(), on the Message API")
        self._app, self._node_config = app, dict(node_config or {})
        self._order = None if order is None else list(order)

    def fit(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[Weights, int, dict[str, float]]:
        """Runs the app's training, and keeps its `context.state` for the next round."""
        reply, state = self._ask("train", weights, context)
        examples, metrics = _read_result(reply, "fitres") if self._has_client_fn else self._read_metrics(reply)
        trained = self._read_arrays(reply, weights)
        if state:
            context.state[_STATE] = np.frombuffer(serde.recorddict_to_proto(state).SerializeToString(), np.uint8).copy()
        else:
            context.state.pop(_STATE, None)
        return trained, examples, metrics

    def evaluate(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[int, dict[str, float]]:
        """Runs the app's evaluation. An app without one reports no examples."""
        if not self._has_client_fn and "evaluate.default" not in self._app._registered_funcs:
            return 0, {}
        reply, _ = self._ask("evaluate", weights, context)
        return _read_result(reply, "evaluateres") if self._has_client_fn else self._read_metrics(reply)

    def _ask(self, kind: str, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[RecordDict, RecordDict]:
        """The content of the app's reply, and its state afterwards."""
        run_config = _flatten(context.config)
        state = RecordDict()
        if _STATE in context.state:
            state = serde.recorddict_from_proto(StoredRecords.FromString(context.state[_STATE].tobytes()))
        node_id = int.from_bytes(hashlib.sha256(context.name.encode()).digest()[:7], "big")
        app_context = flwr.app.Context(
            run_id=context.run_id,
            node_id=node_id,
            node_config=dict(self._node_config),
            state=state,
            run_config=run_config,
        )
        # Without metadata of its own, a Message looks for a running Flower task.
        metadata = Metadata(
            run_id=context.run_id,
            message_id=f"{context.run_id}-{node_id}-{kind}-{context.round}",
            src_node_id=1,
            dst_node_id=node_id,
            reply_to_message_id="",
            group_id=str(context.round),
            created_at=time.time(),
            ttl=flwr.app.DEFAULT_TTL,
            message_type=kind,
        )
        content = self._content(kind, weights, run_config, context.round)
        try:
            reply = self._app(make_message(metadata, content), app_context)
        except KeyError as error:
            _explain_leftover_mod(error)
            raise
        if not isinstance(reply, Message):
            raise Error(f"the app's {kind} function must return a Message, not {type(reply).__name__}")
        if reply.has_error():
            raise Error(f"the app answered {kind} with error {reply.error.code}: {reply.error.reason}")
        return reply.content, app_context.state

    def _content(
        self, kind: str, weights: Mapping[str, NDArray[Any]], config: Mapping[str, Any], round: int
    ) -> RecordDict:
        names = self._names(weights)
        if names is None and self._has_client_fn:
            raise _no_order()
        record = _UnorderedArrays() if names is None else ArrayRecord()
        for name in names or weights:
            record[name] = Array(np.asarray(weights[name]))
        settings = ConfigRecord()
        for key, value in config.items():
            if self._has_client_fn and isinstance(value, list):
                raise Error(f"config.{key} is a list, which Flower passes only on the Message API")
            try:
                settings[key] = value
            except TypeError as error:
                raise Error(f"Flower cannot carry config.{key} = {value!r}: {error}") from error
        if self._has_client_fn:
            prefix = "fitins" if kind == "train" else "evaluateins"
            return RecordDict({f"{prefix}.parameters": record, f"{prefix}.config": settings})
        settings["server-round"] = round
        return RecordDict({self._keys[0]: record, self._keys[1]: settings})

    def _names(self, weights: Mapping[str, NDArray[Any]]) -> list[str] | None:
        """The weights' names in the app's order, if that is known."""
        if self._order is None:
            positions = _positions(len(weights))
            return positions if set(positions) == set(weights) else None
        if sorted(self._order) != sorted(weights):
            odd = sorted(set(self._order) ^ set(weights))
            raise Error("`order` must name each of the weights once" + (f"; they differ in {odd}" if odd else ""))
        return self._order

    def _read_arrays(self, reply: RecordDict, sent: Mapping[str, NDArray[Any]]) -> Weights:
        record = _only(reply.array_records, "ArrayRecord")
        if len(record) != len(sent) or "_empty" in record:
            raise Error(f"the app was sent {len(sent)} arrays, but returned {len(set(record) - {'_empty'})}")
        received = weights(record)
        if set(received) != set(sent):
            names, positions = self._names(sent), _positions(len(sent))
            if names is None and set(received) == set(positions):
                raise _no_order()
            if names is None or not (list(received) == positions or names == positions):
                raise Error(f"the app returned {sorted(set(received) - set(sent))}, which it was not sent")
            received = dict(zip(names, received.values(), strict=True))
        return {name: _like(received[name], old) for name, old in sent.items()}

    def _read_metrics(self, reply: RecordDict) -> tuple[int, dict[str, float]]:
        metrics = dict(_only(reply.metric_records, "MetricRecord"))
        key = self._keys[2]
        if key not in metrics:
            raise Error(f"the app's metrics {list(metrics)} lack {key!r}; name the count with `weighted_by_key`")
        examples = metrics.pop(key)
        if isinstance(examples, list) or not float(examples).is_integer() or examples < 0:
            raise Error(f"the app's {key!r} must be a whole number of examples, not {examples}")
        return int(examples), _numbers(metrics)


class _UnorderedArrays(ArrayRecord):
    """Named arrays whose order is lost. As a list, layers of the same shape would silently change places."""

    def to_numpy_ndarrays(self, *, keep_input: bool = True) -> list[NDArray[Any]]:
        raise _no_order()


def _explain_leftover_mod(error: KeyError) -> None:
    """Some of Flower's mods look for settings that only their half of Flower's server sends."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    mods = [place for place, frame in enumerate(frames) if frame.f_code.co_name in _SERVER_MODS]
    if mods and all(frame.f_globals["__name__"].startswith("flwr.") for frame in frames[mods[-1] :]):
        mod = frames[mods[-1]].f_code.co_name
        raise Error(
            f"the app's {mod} needs Flower's server; take it out of `mods`, and put {_SERVER_MODS[mod]} in the job"
        ) from error


def _no_order() -> Error:
    return Error(
        "the app takes the weights as a list, but they have names and no order; "
        "pass order=[...], or make `initial` from a list with fedra.flower.weights"
    )


def _read_result(reply: RecordDict, prefix: str) -> tuple[int, dict[str, float]]:
    """The examples and metrics of a FitRes or an EvaluateRes, from the records that Flower packs it in."""
    records: Mapping[str, Any] = reply
    status = records[f"{prefix}.status"]
    if status["code"] == Code.EVALUATE_NOT_IMPLEMENTED.value:
        return 0, {}
    if status["code"] != Code.OK.value:
        raise Error(f"the client answered {Code(status['code']).name}: {status['message']}")
    metrics = {**records[f"{prefix}.metrics"], **records.get(f"{prefix}.loss", {})}
    return records[f"{prefix}.num_examples"]["num_examples"], _numbers(metrics)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that can be averaged, with a list's items named so that a run joins them into an array."""
    numbers = {}
    for name, value in metrics.items():
        items = {f"{name}[{at}]": item for at, item in enumerate(value)} if isinstance(value, list) else {name: value}
        if len(items) > _LONGEST_METRIC:
            warnings.warn(f"the metric {name} is left out, since it has over {_LONGEST_METRIC} items", stacklevel=2)
        elif not all(isinstance(item, int | float) and math.isfinite(item) for item in items.values()):
            warnings.warn(f"the metric {name} is left out, since it is not a finite number", stacklevel=2)
        else:
            numbers.update({key: float(item) for key, item in items.items()})
    return numbers


def _like(array: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
    """Flower lets an array change its type between rounds, and Fedra does not."""
    if array.dtype.kind == "f" and old.dtype.kind != "f":
        array = np.rint(array)
    return np.asarray(array, dtype=old.dtype)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables under dotted keys, as in Flower's run config."""
    flat = {}
    for key, value in table.items():
        flat.update(_flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value})
    return flat


def _only(records: Mapping[str, Any], kind: str) -> Any:
    if len(records) != 1:
        raise Error(f"the app's reply must hold exactly one {kind}, as for Flower's FedAvg, not {len(records)}")
    return next(iter(records.values()))


def _positions(length: int) -> list[str]:
    return [str(position) for position in range(length)]
