"""Runs the extension on a thread of its own, and users' code on the thread that called Fedra.

That keeps Ctrl-C prompt, and lets debuggers and thread-local settings reach clients and hooks.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeVar

from . import _native

T = TypeVar("T")

# On Windows, only a wait with a timeout notices Ctrl-C.
_POLL_SECONDS = 0.1


class Request(NamedTuple):
    """A call from the extension, which waits for its `answer`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    answer: Future[Any]

    def fulfil(self) -> None:
        try:
            self.answer.set_result(self.function(*self.arguments))
        except Exception as error:
            self.answer.set_exception(error)


class Relay(Generic[T]):
    def __init__(self) -> None:
        self.interrupt = _native.Interrupt()
        self.outcome: Future[T] = Future()
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._latest: Request | None = None

    def here(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function for the extension to call, which has `function` run where the requests are read."""

        def call(*arguments: Any) -> Any:
            self._latest = request = Request(function, arguments, Future())
            self._requests.put(request)
            return request.answer.result()

        return call

    def run(self, work: Callable[[], T]) -> T:
        with self.running(work) as requests:
            for request in requests:
                request.fulfil()
        return self.outcome.result()

    @contextlib.contextmanager
    def running(self, work: Callable[[], T]) -> Iterator[Iterator[Request]]:
        """Starts `work` and gives its requests. Leaving early calls the work off, and waits until it has stopped."""
        thread = threading.Thread(target=self._work, args=(work,), name="fedra", daemon=True)
        thread.start()
        try:
            yield self._read()
        finally:
            self.interrupt.set()
            while thread.is_alive():
                if self._latest and not self._latest.answer.done():
                    self._latest.answer.set_exception(_native.Error("interrupted"))
                thread.join(0.005)

    def _work(self, work: Callable[[], T]) -> None:
        try:
            self.outcome.set_result(work())
        except BaseException as error:
            self.outcome.set_exception(error)
        self._requests.put(None)

    def _read(self) -> Iterator[Request]:
        while True:
            try:
                request = self._requests.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if request is None:
                return
            yield request
