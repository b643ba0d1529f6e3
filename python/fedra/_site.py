"""`join` and `connect`: taking part in a real federation."""

import functools
import os
from collections.abc import Callable, Collection, Generator
from pathlib import Path
from typing import Any, Literal, TypeAlias

from . import _native
from ._arrays import Packed, Weights, unpack
from ._client import NO_EVALUATION, NO_GRADIENTS, Answer, Client, Context, Raised, read_answer, read_context, take_turn
from ._coordinator import StrPath
from ._executor import log
from ._native import Error
from ._relay import Relay
from ._results import Run, read_record

_Finished: TypeAlias = tuple[Path, str, Packed]


class Task:
    """One piece of work from `connect`. The last is the `"final"` one, which only brings the finished model."""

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


def join(invitation: str | None, client: Client, *, home: StrPath, out: StrPath | None = None) -> Run:
    """Takes part in the job that is being served, and returns with its final model.

    A `home` that is enrolled needs no invitation, and its `policy.toml` is obeyed.
    """
    if not (hasattr(client, "fit") or hasattr(client, "gradients")) or isinstance(client, type):
        raise Error(f"the client must be an object with a `fit` method, not {client!r}")
    raised: list[Raised] = []

    def turn(_: int, *task: Any) -> Any:
        try:
            return take_turn(lambda: client, *task)
        except Raised as error:
            log.error("%s", error.report)
            raised[:] = [error]
            raise

    relay: Relay[_Finished] = Relay()
    try:
        folder, summary, weights = relay.run(_joining(relay, invitation, home, out, turn))
    except Error as error:
        if raised:
            error.args = (f"{error}\n\n{raised[0].report}",)
            raise error from raised[0].__cause__
        raise
    return Run(Path(folder), read_record(summary), [], unpack(weights))


def connect(
    invitation: str | None = None, *, home: StrPath, out: StrPath | None = None, algorithms: Collection[str] = ()
) -> Generator[Task, None, None]:
    """Like `join`, but gives the tasks to a loop of your own. Leaving the loop leaves the run.

    `algorithms` are those that need the trainer's help and that the loop implements: so far `"fedprox"`.
    """
    relay: Relay[_Finished] = Relay()
    with relay.running(_joining(relay, invitation, home, out, lambda *_: NO_EVALUATION)) as requests:
        for request in requests:
            _, kind, weights, context, _ = request.arguments
            if kind == "people":
                request.answer.set_exception(Error(NO_GRADIENTS))
                continue
            task = Task(kind, unpack(weights), read_context(context))
            if task.context.training["algorithm"] == "fedprox" and "fedprox" not in algorithms:
                raise Error('the job needs a proximal term; if the loop adds it, pass `algorithms=["fedprox"]`')
            yield task
            if task._answer is None and kind == "fit":
                raise Error("a `fit` task needs `task.reply(weights, examples, metrics)` before the next one")
            request.answer.set_result(task._answer or NO_EVALUATION)
    yield Task("final", unpack(relay.outcome.result()[2]), None)


def _joining(
    relay: Relay[_Finished], invitation: str | None, home: StrPath, out: StrPath | None, turn: Callable[..., Answer]
) -> Callable[[], _Finished]:
    site = invitation or os.environ.get("FEDRA_INVITATION") or None, Path(home), None if out is None else Path(out)
    return functools.partial(_native.join, *site, relay.here(turn), relay.interrupt)
