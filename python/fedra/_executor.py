"""Where a simulation's clients run. This is the simplest place: the calling thread."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _native
from ._client import Client, Raised, take_turn

Factory: TypeAlias = Callable[[int], Client]
Outcome: TypeAlias = tuple[bytes, list[str]]

_MAX_TRACEBACKS = 5

log = logging.getLogger("fedra")


class GaveUp(_native.Error):
    """A client raised, under `on_error="raise"`."""


def gives_up(on_error: object) -> bool:
    if on_error not in ("reject", "raise"):
        raise _native.Error(f'`on_error` must be "reject" or "raise", not {on_error!r}')
    return on_error == "raise"


class Worker:
    """Makes each client of an order when its turn comes, and lets it go afterwards."""

    def __init__(self, job: str, factory: Factory, gives_up: bool) -> None:
        self._native = _native.Worker(job)
        self._factory, self._gives_up = factory, gives_up
        self.latest_exception: BaseException | None = None

    def work(self, model: bytes, order: bytes) -> Outcome:
        """What came of the order, and the tracebacks of its first few failures."""
        reports: list[str] = []

        # A private turn is many calls to one client.
        latest: dict[int, Client] = {}

        def make(index: int) -> Client:
            if index not in latest:
                latest.clear()
                latest[index] = self._factory(index)
            return latest[index]

        def turn(index: int, *task: Any) -> Any:
            if self._gives_up and reports:
                raise _native.Error("an earlier client raised")
            try:
                return take_turn(functools.partial(make, index), *task)
            except Raised as raised:
                self.latest_exception = raised.__cause__
                if len(reports) < _MAX_TRACEBACKS:
                    reports.append(raised.report)
                raise

        return self._native.work(model, order, turn), reports


class Executor:
    """If it `gives_up`, the first exception of a client's ends the run."""

    def __init__(self, factory: Factory, gives_up: bool) -> None:
        # Once a block this large has been freed, glibc reuses the tensors' memory instead of mapping it for each turn.
        bytes(30 << 20)
        self.factory, self.gives_up = factory, gives_up
        self.latest_report: str | None = None
        self._logged: set[str] = set()
        self._worker: Worker | None = None

    def start(self, job: str) -> int:
        """Readies the workers for this job, and says how many there are."""
        self._worker = Worker(job, self.factory, self.gives_up)
        return 1

    def work(self, model: bytes, orders: list[bytes]) -> list[Outcome | None]:
        """What came of each order, or `None` where its worker was lost."""
        assert self._worker
        return [self._worker.work(model, order) for order in orders]

    def close(self) -> None:
        """Stops the workers, whatever they are doing."""

    def run(self, model: bytes, orders: list[bytes]) -> list[bytes | None]:
        outcomes = self.work(model, orders)
        for report in (report for outcome in outcomes if outcome for report in outcome[1]):
            self.latest_report = report
            if self.gives_up:
                raise GaveUp(report) from self.latest_exception
            # A bug that every client shares is shown once.
            trace = report.partition("\n")[2]
            if trace not in self._logged and len(self._logged) < _MAX_TRACEBACKS:
                self._logged.add(trace)
                log.warning("%s", report)
        return [outcome[0] if outcome else None for outcome in outcomes]

    @property
    def latest_exception(self) -> BaseException | None:
        """The last exception that a client raised, if that was in this process."""
        return self._worker.latest_exception if self._worker else None
