"""`join` and `connect`: taking part in a real federation."""

import functools
import os
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._arrays import Packed, Weights, unpack
from ._client import (
    NO_EVALUATION,
    NO_GRADIENTS,
    PARTS,
    Answer,
    Client,
    Context,
    Raised,
    read_answer,
    read_context,
    take_turn,
)
from ._coordinator import StrPath
from ._executor import gives_up, log
from ._native import Error
from ._relay import Relay
from ._results import Run, read_record


class Task:
    """One piece of work from `connect`. A run's last is the `"final"` one, which only brings the finished model."""

    def __init__(self, kind: Literal["fit", "evaluate", "final"], weights: Weights, context: Context | None) -> None:
        self.kind = kind
        self.weights = weights
        self._context = context
        self._answer: Answer | None = None

    @property
    def context(self) -> Context:
        if self._context is None:
            raise Error("the final task has no context, and takes no reply")
        return self._context

    def reply(self, *answer: Any) -> None:
        """Answers as a client's method would: `(weights, examples, metrics)`, or to evaluate `(examples, metrics)`.

        The answer leaves when the loop asks for the next task.
        """
        context = self.context
        if self._answer is not None:
            raise Error("this task has its reply already")
        self._answer = read_answer(self.kind, answer, context)


def join(
    invitation: str | None,
    client: Client,
    *,
    home: StrPath,
    out: StrPath | None = None,
    job: str | None = None,
    stay: bool = False,
    patience: float | timedelta | None = None,
    on_error: Literal["reject", "raise"] = "reject",
) -> Run:
    """Takes part in the job that is being served, and returns with its final model.

    A `home` that is enrolled needs no invitation, and its `policy.toml` is obeyed. `job` is the hash of the only job to
    accept, and `patience` the seconds for which to keep trying to reach the coordinator. With `stay` it goes on to
    later jobs, and never returns. With `on_error="raise"` it leaves at the client's first exception.
    """
    if not (hasattr(client, "fit") or hasattr(client, "gradients")) or isinstance(client, type):
        raise Error(f"the client must be an object with a `fit` method, not {client!r}")
    raised: list[Raised] = []
    runs: list[Run] = []
    relay, leaves = Relay[None](), gives_up(on_error)

    def turn(_: int, *task: Any) -> Any:
        try:
            return take_turn(lambda: client, *task)
        except Raised as error:
            log.error("%s", error.report)
            raised[:] = [error]
            if leaves:
                relay.interrupt.set()
            raise

    def on_run(folder: Path, summary: str, weights: Packed) -> None:
        log.info("the model is in %s", folder)
        runs[:] = [Run(Path(folder), read_record(summary), [], unpack(weights))]

    try:
        relay.run(_joining(relay, _place(invitation, home, out, job, stay, patience), turn, on_run))
    except Error as error:
        if raised:
            error.args = (raised[0].report if leaves else f"{error}\n\n{raised[0].report}",)
            raise error from raised[0].__cause__
        raise
    return runs[0]


def connect(
    invitation: str | None = None,
    *,
    home: StrPath,
    out: StrPath | None = None,
    algorithms: Collection[str] = (),
    job: str | None = None,
    stay: bool = False,
    patience: float | timedelta | None = None,
) -> Generator[Task, None, None]:
    """Like `join`, but gives the tasks to a loop of your own. Leaving the loop leaves the run.

    `algorithms` are those that need the trainer's help and that the loop implements, such as `"fedprox"`.
    """

    def on_run(*_: object) -> None:
        """Its request becomes the final task."""

    relay, place = Relay[None](), _place(invitation, home, out, job, stay, patience)
    final: Task | None = None
    with relay.running(_joining(relay, place, lambda *_: NO_EVALUATION, on_run)) as requests:
        for request in requests:
            if request.function is on_run:
                final = Task("final", unpack(request.arguments[2]), None)
                if stay:
                    yield final
                request.answer.set_result(None)
                continue
            _, kind, weights, context, _ = request.arguments
            if kind == "people":
                request.answer.set_exception(Error(NO_GRADIENTS))
                continue
            task = Task(kind, unpack(weights), read_context(context))
            algorithm = task.context.training["algorithm"]
            if algorithm in PARTS and algorithm not in algorithms:
                raise Error(f'the loop must {PARTS[algorithm]}; if it does, pass `algorithms=["{algorithm}"]`')
            yield task
            if task._answer is None and kind == "fit":
                raise Error("a `fit` task needs `task.reply(weights, examples, metrics)` before the next one")
            request.answer.set_result(task._answer or NO_EVALUATION)
    relay.outcome.result()
    # By now the site has let go of its home, which the loop's last pass may want.
    if final:
        yield final


@dataclass
class _Place:
    invitation: str | None
    home: Path
    out: Path | None
    job: str | None
    stay: bool
    patience: float | None


def _place(
    invitation: str | None, home: StrPath, out: StrPath | None, job: str | None, stay: bool, patience: object
) -> _Place:
    seconds = patience.total_seconds() if isinstance(patience, timedelta) else patience
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise Error(f"`patience` must be a number of seconds or a timedelta, not {patience!r}")
    invitation = invitation or os.environ.get("FEDRA_INVITATION") or None
    return _Place(invitation, Path(home), None if out is None else Path(out), job, bool(stay), seconds)


def _joining(
    relay: Relay[None], place: _Place, turn: Callable[..., Answer], on_run: Callable[..., None]
) -> Callable[[], None]:
    return functools.partial(_native.join, place, relay.here(turn), relay.here(on_run), relay.interrupt)
