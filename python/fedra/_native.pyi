from collections.abc import Callable
from pathlib import Path

from ._arrays import Packed
from ._client import RawContext
from ._coordinator import _Settings

_Turn = Callable[[int, str, Packed, RawContext | None, list[int]], object]
_Clients = tuple[int, Callable[[str], int], Callable[[bytes, list[bytes]], list[bytes | None]]]
_Finished = tuple[Path, str, list[str], Packed, str]

VERSION: str

class Error(Exception):
    kind: str

class Interrupt:
    def set(self) -> None: ...

class Saved:
    def __init__(self, run: Path, analysis: str | None) -> None: ...
    def reads(self, names: list[str]) -> list[bool]: ...
    def predict(
        self, columns: list[tuple[str, tuple[bytes, bool] | list[str]]], threshold: float | None, explain: int
    ) -> tuple[list[tuple[str, bytearray | list[str]]], list[str]]: ...

class Worker:
    def __init__(self, job: str) -> None: ...
    def work(self, model: bytes, order: bytes, turn: _Turn) -> bytes: ...

def command(arguments: list[str]) -> int: ...
def simulate(settings: _Settings, clients: _Clients | None, resume: bool, interrupt: Interrupt) -> _Finished: ...
def serve(settings: _Settings, home: Path, listen: str, interrupt: Interrupt) -> _Finished: ...
def join(
    invitation: str | None, home: Path, out: Path | None, turn: _Turn, interrupt: Interrupt
) -> tuple[Path, str, Packed]: ...
