"""Runs a simulation's clients as tasks on a Ray cluster."""

import importlib
import os
from typing import Any

from ._executor import Executor, Factory, Outcome, Worker
from ._native import Error


def _work(job: str, factory: Factory, gives_up: bool, model: bytes, order: bytes) -> Outcome:
    return Worker(job, factory, gives_up).work(model, order)


class Ray(Executor):
    def __init__(self, factory: Factory, gives_up: bool, workers: int | None) -> None:
        super().__init__(factory, gives_up)
        try:
            self._ray: Any = importlib.import_module("ray")
        except ImportError as cause:
            raise Error('`executor="ray"` needs Ray: pip install "fedra[ray]"') from cause
        self._is_ours = not self._ray.is_initialized()
        if self._is_ours:
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            self._ray.init()
        self._workers = workers or int(self._ray.cluster_resources().get("CPU", 1))
        # The simulator repeats a lost order itself, in halves, to find a client that kills its worker.
        self._task = self._ray.remote(max_retries=0)(_work)
        self._running: list[Any] = []

    def start(self, job: str) -> int:
        self._shared = self._ray.put(job), self._ray.put(self.factory), self.gives_up
        return self._workers

    def work(self, model: bytes, orders: list[bytes]) -> list[Outcome | None]:
        shared_model = self._ray.put(model)
        self._running = [self._task.remote(*self._shared, shared_model, order) for order in orders]
        outcomes = [self._get(task) for task in self._running]
        self._running = []
        return outcomes

    def close(self) -> None:
        for task in self._running:
            self._ray.cancel(task, force=True)
        if self._is_ours:
            self._ray.shutdown()

    def _get(self, task: Any) -> Outcome | None:
        try:
            outcome: Outcome = self._ray.get(task)
        except self._ray.exceptions.RayTaskError:
            raise
        except self._ray.exceptions.RayError:
            return None
        return outcome
