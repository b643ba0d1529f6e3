"""The user's optimiser: making it with the job's settings, and keeping its state from round to round."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import Context, Error, Weights
from ._state import to_array, to_tensor

Factory = Callable[..., torch.optim.Optimizer]

# A job that states no rate has this one.
_DEFAULT_RATE = 0.05
_KEPT = "optimizer/"
# Ends the name of a plain number in the kept state.
_NUMBER = "/number"


class Parameters(list[Tensor]):
    """The tensors to optimise. `named` has the same by name, to make groups from."""

    def __init__(self, named: Mapping[str, Tensor]) -> None:
        super().__init__(named.values())
        self.named = dict(named)


def make(factory: Factory, own: Mapping[str, Tensor], masters: Mapping[str, Tensor], context: Context) -> Any:
    """An optimiser of the `masters`, which stand for the module's `own` parameters."""
    options = _options(factory, context)
    try:
        optimizer = factory(Parameters(masters), **options)
    except TypeError as error:
        raise Error(f"`optimizer` must take parameters and the job's settings, {options}: {error}") from error
    groups = getattr(optimizer, "param_groups", [])
    stand_ins = {id(own[name]): master for name, master in masters.items() if master is not own[name]}
    for group in groups:
        for place, tensor in enumerate(group["params"]):
            if (master := stand_ins.get(id(tensor))) is not None:
                group["params"][place] = master
                for key, value in optimizer.state.pop(tensor, {}).items():
                    optimizer.state[master][key] = value.float() if isinstance(value, Tensor) else value
    held = {id(tensor) for group in groups for tensor in group["params"]}
    if groups and held.isdisjoint(map(id, masters.values())):
        raise Error(
            "the optimiser holds other tensors than the module trains, so nothing would be learnt; make it from the "
            "parameters that `optimizer` is given, whose `named` has them by name"
        )
    return optimizer


def _options(factory: Factory, context: Context) -> dict[str, float]:
    """The job's settings. Where the factory states another value, it says which one is used."""
    training = context.training
    options = {key: training[key] for key in ("momentum", "weight_decay") if training.get(key)}
    stated = factory.keywords if isinstance(factory, functools.partial) else {}
    peak, rate = training.get("learning_rate", context.learning_rate), context.learning_rate
    if "lr" in stated and peak == _DEFAULT_RATE != stated["lr"] and "learning_rate" not in context.config:
        _warn(f"`optimizer` has lr={stated['lr']}, which is used in place of the job's default of {peak}")
        rate, stated = rate / peak * stated["lr"], {**stated, "lr": peak}
    for key, value in {**options, "lr": context.config.get("learning_rate", peak)}.items():
        if stated.get(key, value) != value:
            _warn(f"`optimizer` has {key}={stated[key]}, but the job's setting is used")
    return {**options, "lr": rate}


def _warn(conflict: str) -> None:
    warnings.warn(f"{conflict}; state it only in the job's `training`, which the run's record shows", stacklevel=1)


def restore(optimizer: Any, kept: Weights) -> None:
    state: dict[int, dict[str, Any]] = {}
    for name, array in kept.items():
        if name.startswith(_KEPT):
            index, key = name.removeprefix(_KEPT).removesuffix(_NUMBER).split("/", 1)
            value = array.item() if name.endswith(_NUMBER) else to_tensor(array).reshape(array.shape)
            state.setdefault(int(index), {})[key] = value
    if state:
        # The groups stay this round's, with its learning rate.
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def keep(optimizer: Any, kept: Weights) -> None:
    for index, state in optimizer.state_dict()["state"].items():
        for key, value in state.items():
            if isinstance(value, Tensor):
                kept[f"{_KEPT}{index}/{key}"] = to_array(key, value)
            elif isinstance(value, int | float):
                kept[f"{_KEPT}{index}/{key}{_NUMBER}"] = np.array(value)
            elif value is not None:
                raise Error(f"`keep_optimizer` keeps tensors and numbers, and the optimiser's `{key}` is neither")
