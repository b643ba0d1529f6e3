"""Runs a simulation's clients in worker processes on this machine."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import sys
from multiprocessing.connection import Connection, wait
from typing import Any

from ._executor import Executor, Factory, Outcome, Worker
from ._native import Error

# A dead worker's own children can hold its pipe open, so silence is checked on this often.
_LIVENESS_SECONDS = 0.5
# Windows waits on at most 64 things at once, one of which is Ctrl-C.
_MAX_WAITED = 60


class _Process:
    def __init__(self, context: Any, factory: Factory, gives_up: bool) -> None:
        self.pipe, theirs = context.Pipe()
        # Not a daemon, since those may not start the processes of a data loader.
        self.process = context.Process(target=_serve, args=(theirs, self.pipe, factory, gives_up), name="fedra-worker")
        self.process.start()
        theirs.close()

    def send(self, *messages: bytes) -> None:
        # A worker that has died is noticed when its answer is awaited.
        with contextlib.suppress(OSError):
            for message in messages:
                self.pipe.send_bytes(message)

    def receive(self) -> Outcome | None:
        with contextlib.suppress(EOFError, OSError):
            if self.pipe.poll():
                outcome: Outcome = self.pipe.recv()
                return outcome
        return None

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Processes(Executor):
    def __init__(self, factory: Factory, gives_up: bool, workers: int) -> None:
        super().__init__(factory, gives_up)
        # A fork takes lambdas, a notebook's classes and loaded data with it, but CUDA does not survive one.
        torch = sys.modules.get("torch")
        can_fork = sys.platform == "linux" and not (torch and torch.cuda.is_initialized())
        self._context = multiprocessing.get_context("fork" if can_fork else "spawn")
        self._job = b""
        try:
            self._workers = [_Process(self._context, factory, gives_up) for _ in range(workers)]
        except (pickle.PicklingError, AttributeError, TypeError) as cause:
            raise Error(f"worker processes here need a client factory that a module defines: {cause}") from cause

    def start(self, job: str) -> int:
        self._job = job.encode()
        for worker in self._workers:
            worker.send(self._job)
        return len(self._workers)

    def work(self, model: bytes, orders: list[bytes]) -> list[Outcome | None]:
        outcomes: list[Outcome | None] = [None] * len(orders)
        waiting, busy = list(range(len(orders)))[::-1], dict[int, int]()
        while waiting or busy:
            for slot, worker in enumerate(self._workers):
                if waiting and slot not in busy:
                    busy[slot] = waiting.pop()
                    worker.send(model, orders[busy[slot]])
            ready = _ready([self._workers[slot].pipe for slot in busy])
            for slot, worker in enumerate(self._workers):
                if slot in busy and (worker.pipe in ready or not worker.process.is_alive()):
                    outcomes[busy[slot]] = worker.receive()
                    if outcomes[busy.pop(slot)] is None:
                        self._replace(slot)
        return outcomes

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _replace(self, slot: int) -> None:
        self._workers[slot].close()
        self._workers[slot] = _Process(self._context, self.factory, self.gives_up)
        self._workers[slot].send(self._job)


def _ready(pipes: list[Connection]) -> list[Any]:
    groups = [pipes[start : start + _MAX_WAITED] for start in range(0, len(pipes), _MAX_WAITED)]
    return [pipe for group in groups for pipe in wait(group, _LIVENESS_SECONDS if len(groups) == 1 else 0.002)]


def _serve(pipe: Connection, parents_end: Connection, factory: Factory, gives_up: bool) -> None:
    # With this copy closed, the worker sees the end of the pipe if the parent dies.
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The workers fill the cores already, and a thread pool does not survive a fork.
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if threadpoolctl := sys.modules.get("threadpoolctl"):
        threadpoolctl.threadpool_limits(1)
    # Collecting the parent's objects would only copy the pages that hold them.
    gc.freeze()
    with contextlib.suppress(EOFError, BrokenPipeError):
        worker = Worker(pipe.recv_bytes().decode(), factory, gives_up)
        while True:
            pipe.send(worker.work(pipe.recv_bytes(), pipe.recv_bytes()))
