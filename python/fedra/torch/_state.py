"""A module's tensors, to and from the arrays that travel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import Error

HALVES = (torch.float16, torch.bfloat16)
INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8)
_SENDABLE = (*HALVES, *INTEGERS, torch.float32, torch.float64, torch.bool)


def own_tensors(model: nn.Module, trainable_only: bool = False) -> dict[str, Tensor]:
    """The module's own parameters and persistent buffers, each once."""
    check_module(model)
    kept = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    parameters = dict(model.named_parameters())
    if trainable_only:
        parameters = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
        if not parameters:
            raise Error("the module has no parameter that requires gradients")
        trained = (layer for layer in model.modules() if any(p.requires_grad for p in layer.parameters(recurse=False)))
        kept &= {id(buffer) for layer in trained for buffer in layer.buffers(recurse=False)}
    tensors: dict[str, Tensor] = {**parameters, **{n: b for n, b in model.named_buffers() if id(b) in kept}}
    if lazy := [name for name, tensor in tensors.items() if nn.parameter.is_lazy(tensor)]:
        raise Error(f"{some(lazy)} has no shape yet; run one batch through the module first")
    return tensors


def hold_unsent_statistics(model: nn.Module, sent: Mapping[str, Any]) -> None:
    """Stops running statistics that do not travel from drifting apart, or passing between simulated clients."""
    for prefix, layer in model.named_modules():
        if getattr(layer, "track_running_stats", False) and f"{prefix}.running_mean".lstrip(".") not in sent:
            layer.eval()


def to_array(name: str, tensor: Tensor) -> NDArray[Any]:
    if tensor.dtype not in _SENDABLE:
        raise Error(f"{name} is {tensor.dtype}, which cannot be sent; freeze it and use trainable_only=True")
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy()


def to_tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"`model` must be a torch.nn.Module, not {type(model).__name__}")


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
