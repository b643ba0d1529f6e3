"""`simulate` and `serve`."""

import inspect
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, SupportsFloat, TypeAlias

import numpy as np

from . import _native
from ._arrays import Packed, Weights, pack, unpack
from ._client import read_metrics
from ._executor import Executor, Factory, GaveUp, gives_up
from ._native import Error
from ._processes import Processes
from ._ray import Ray
from ._relay import Relay
from ._results import Run, read_record, read_tables

StrPath: TypeAlias = str | os.PathLike[str]
Job: TypeAlias = Mapping[str, Any] | StrPath
Evaluate: TypeAlias = Callable[..., Mapping[str, SupportsFloat]]
Configure: TypeAlias = Callable[..., Mapping[str, Any]]
OnRound: TypeAlias = Callable[..., object]
Aggregate: TypeAlias = Callable[..., Weights]

# The arguments that each hook always gets.
_POSITIONAL = {"evaluate": 1, "configure": 1, "on_round": 1, "aggregate": 2}
_MAX_CLIENTS = 4_000_000
_MAX_WORKERS = 1024


def simulate(
    job: Job,
    client: Factory | None = None,
    *,
    clients: int | None = None,
    initial: Weights | None = None,
    buffers: Iterable[str] = (),
    out: StrPath | None = None,
    evaluate: Evaluate | None = None,
    configure: Configure | None = None,
    on_round: OnRound | None = None,
    aggregate: Aggregate | None = None,
    workers: int | None = None,
    executor: Literal["ray"] | None = None,
    resume: bool = False,
    extend: Run | StrPath | None = None,
    dashboard: bool | str = False,
    on_error: Literal["reject", "raise"] = "reject",
) -> Run:
    """Runs a whole federation here. `client(index)` makes one of the `clients` each time that its turn comes.

    Without `client`, the job must be a study or of a built-in model. `workers` above 1 are processes, or with
    `executor="ray"` tasks on a Ray cluster. `resume` finishes an interrupted run. With `on_error="raise"`, a
    client's first exception stops it. `serve` describes the rest.
    """
    session = _Session()
    hooks = {"evaluate": evaluate, "configure": configure, "on_round": on_round, "aggregate": aggregate}
    settings = session.settings(job, initial, buffers, out, extend, dashboard, hooks)
    interrupt = session.relay.interrupt
    if client is None:
        if (clients, workers, executor, on_error) != (None, None, None, "reject"):
            raise Error("`clients`, `workers`, `executor` and `on_error` need a function that makes the clients")
        return session.run(lambda: _native.simulate(settings, None, resume, interrupt))
    if not callable(client):
        raise Error("the second argument must make a client from its index, as in `lambda index: Hospital()`")
    count = _count("clients", clients, _MAX_CLIENTS)
    workers = None if workers is None else _count("workers", workers, _MAX_WORKERS)
    runner = _executor(client, gives_up(on_error), workers, executor)
    calls = session.guard("the executor", runner.start), session.guard("the executor", runner.run)
    try:
        return session.run(lambda: _native.simulate(settings, (count, *calls), resume, interrupt))
    except Error as error:
        if runner.latest_report is None or error.__cause__ or isinstance(error, GaveUp):
            raise
        error.args = (f"{error}\n\n{runner.latest_report}",)
        raise error from runner.latest_exception
    finally:
        runner.close()


def serve(
    job: Job,
    *,
    home: StrPath,
    listen: str = "0.0.0.0:7443",
    initial: Weights | None = None,
    buffers: Iterable[str] = (),
    out: StrPath | None = None,
    evaluate: Evaluate | None = None,
    configure: Configure | None = None,
    on_round: OnRound | None = None,
    aggregate: Aggregate | None = None,
    extend: Run | StrPath | None = None,
    dashboard: bool | str = False,
) -> Run:
    """Coordinates `job`, a dict or a file, for the federation in `home`. The same call resumes it.

    `initial` are the first weights, of which `buffers` bypass the server optimiser. `evaluate(weights)` gives
    `central_metrics`, and `configure(round)` adds to the clients' `config`. `on_round(record)` stops the run by
    returning `True`. `aggregate(updates, counts)` turns the clients' weights into the next ones. A hook with a
    further parameter named `round` or `weights` gets that too.

    `extend` is a finished run to go on from, and `dashboard` shows the report live, at a loopback address.
    """
    session = _Session()
    hooks = {"evaluate": evaluate, "configure": configure, "on_round": on_round, "aggregate": aggregate}
    settings = session.settings(job, initial, buffers, out, extend, dashboard, hooks)
    return session.run(lambda: _native.serve(settings, Path(home), listen, session.relay.interrupt))


@dataclass
class _Settings:
    path: Path | None
    json: str
    buffers: list[str]
    initial: Packed | None
    out: Path | None
    extend: Path | None
    dashboard: str | None
    want_weights: list[str]
    evaluate: Callable[..., Any] | None
    configure: Callable[..., Any] | None
    on_round: Callable[..., Any] | None
    aggregate: Callable[..., Any] | None


class _Session:
    """One run. The first hook that fails interrupts it, and is the cause of the error."""

    def __init__(self) -> None:
        self.relay: Relay[tuple[Path, str, list[str], Packed, str]] = Relay()
        self._failure: tuple[str, Exception] | None = None

    def settings(
        self,
        job: Job,
        initial: Weights | None,
        buffers: Iterable[str],
        out: StrPath | None,
        extend: Run | StrPath | None,
        dashboard: bool | str,
        hooks: Mapping[str, Any],
    ) -> _Settings:
        if not isinstance(job, Mapping | str | os.PathLike):
            raise Error(f"the job must be a dict or the path of a file, not {type(job).__name__}")
        return _Settings(
            None if isinstance(job, Mapping) else Path(job),
            to_json(job if isinstance(job, Mapping) else {}),
            [buffers] if isinstance(buffers, str) else list(buffers),
            None if initial is None else pack(initial, "`initial`"),
            None if out is None else Path(out),
            extend.folder if isinstance(extend, Run) else None if extend is None else Path(extend),
            "127.0.0.1:7444" if dashboard is True else str(dashboard) if dashboard else None,
            [name for name, hook in hooks.items() if "weights" in _extras(name, hook)],
            self._hook("evaluate", hooks, _evaluate),
            self._hook("configure", hooks, lambda hook, number, _: to_json(hook(number))),
            self._hook("on_round", hooks, _on_round),
            self._hook("aggregate", hooks, _aggregate),
        )

    def guard(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as cause:
                self._failure = self._failure or (name, cause)
                self.relay.interrupt.set()
                raise

        return self.relay.here(call)

    def run(self, work: Callable[[], tuple[Path, str, list[str], Packed, str]]) -> Run:
        try:
            folder, summary, rounds, weights, tables = self.relay.run(work)
        except Error:
            if not self._failure:
                raise
        if self._failure:
            name, cause = self._failure
            if isinstance(cause, GaveUp):
                raise cause
            raise Error(f"{name} failed: {type(cause).__name__}: {cause}") from cause
        records = [read_record(line) for line in rounds]
        return Run(Path(folder), read_record(summary), records, unpack(weights), read_tables(tables))

    def _hook(self, name: str, hooks: Mapping[str, Any], adapt: Callable[..., Any]) -> Callable[..., Any] | None:
        hook, extras = hooks[name], _extras(name, hooks[name])
        if hook is None:
            return None
        if not callable(hook):
            raise Error(f"`{name}` must be a function, not {type(hook).__name__}")

        def call(number: int, weights: Packed | None, *arguments: Any) -> Any:
            given = {extra: number if extra == "round" else unpack(weights or []) for extra in extras}
            return adapt(lambda *usual: hook(*usual, **given), number, weights, *arguments)

        return self.guard(f"the `{name}` hook", call)


def _extras(name: str, hook: Any) -> list[str]:
    """Which of `round` and `weights` a hook asks for. A parameter with a default keeps that."""
    try:
        further = list(inspect.signature(hook).parameters.values())[_POSITIONAL[name] :]
    except (TypeError, ValueError):
        return []
    named = (it for it in further if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY))
    return [it.name for it in named if it.name in ("round", "weights") and it.default is it.empty]


def _evaluate(hook: Evaluate, _: int, weights: Packed) -> dict[str, float]:
    singles, sums = read_metrics(hook(unpack(weights)))
    if sums:
        raise Error("there is only one coordinator, so its metrics are plain numbers and not `fedra.Sum`")
    return {name: value for name, _kind, value in singles}


def _on_round(hook: OnRound, _: int, __: object, record: str) -> bool:
    # A tracker's own return value, such as a count of bytes written, must not stop the run.
    verdict = hook(read_record(record))
    return verdict is True or verdict is np.True_


def _aggregate(hook: Aggregate, _: int, __: object, updates: list[Packed], counts: list[int]) -> Packed:
    dtypes = {name: np.dtype(dtype) for name, dtype, *_rest in updates[0]}
    weights = unpack(pack(hook([unpack(update) for update in updates], counts), "its result"))
    # A mean or a median comes in a wider type than its inputs.
    for name in weights.keys() & dtypes.keys():
        weights[name] = (weights[name] if dtypes[name].kind == "f" else np.rint(weights[name])).astype(dtypes[name])
    return pack(weights, "its result")


def _executor(factory: Factory, gives_up: bool, workers: int | None, executor: str | None) -> Executor:
    if executor == "ray":
        return Ray(factory, gives_up, workers)
    if executor is not None:
        raise Error(f'`executor` must be "ray" or None, not {executor!r}')
    return Processes(factory, gives_up, workers) if workers and workers > 1 else Executor(factory, gives_up)


def _count(name: str, value: object, most: int) -> int:
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise Error(f"`{name}` must be a whole number from 1 to {most}, not {value!r}")
    return int(value)


def to_json(table: object) -> str:
    def plain(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items() if item is not None}
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    if not isinstance(table, Mapping):
        raise Error(f"settings must be a dict, not {type(table).__name__}")
    try:
        return json.dumps(plain(table), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as cause:
        raise Error(f"a job can hold only finite numbers, text, lists and dicts: {cause}") from None
