"""Federated learning: many parties train one model while their data stays where it is."""

from . import _native
from ._arrays import Weights
from ._client import Client, Context, Max, Metrics, Min, Sum
from ._coordinator import serve, simulate
from ._model import Model, load
from ._native import Error
from ._partition import partition
from ._results import Run
from ._site import Task, connect, join

__version__ = _native.VERSION
__all__ = [
    "Client",
    "Context",
    "Error",
    "Max",
    "Metrics",
    "Min",
    "Model",
    "Run",
    "Sum",
    "Task",
    "Weights",
    "connect",
    "join",
    "load",
    "partition",
    "serve",
    "simulate",
]
