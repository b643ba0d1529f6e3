"""The loss, and the steps that follow its gradient."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import Context, Error
from . import _optimizer
from ._batches import Secrecy
from ._state import HALVES, INTEGERS, to_tensor

# Gradients of float16 underflow unless the loss is scaled up. The scale halves at each overflow.
_FIRST_LOSS_SCALE = 1024.0


class Descent:
    """A round's optimiser, with what FedProx or SCAFFOLD adds to each gradient.

    A half-precision parameter is stepped through a float32 master copy, since its own few digits would round most
    small steps to nothing.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Mapping[str, NDArray[Any]],
        optimizer: _optimizer.Factory,
        context: Context,
        max_grad_norm: float | None,
        autocast: torch.dtype | None,
    ) -> None:
        self._parameters = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        if not self._parameters:
            raise Error("the module has no parameter that requires gradients, so there is nothing to train")
        self.masters: dict[str, Tensor] = dict(self._parameters)
        for name, parameter in self._parameters.items():
            if parameter.dtype in HALVES:
                master = to_tensor(weights[name]).to(parameter.device, torch.float32, copy=True)
                self.masters[name] = master.requires_grad_()
        training = context.training
        self._mu = training["proximal_mu"] if training["algorithm"] == "fedprox" else 0.0
        self._anchors = {name: master.detach().clone() for name, master in self.masters.items() if self._mu}
        self._corrections = {
            name: to_tensor(context.correction[name]).to(master.device).reshape(master.shape)
            for name, master in self.masters.items()
            if name in context.correction
        }
        self.optimizer = _optimizer.make(optimizer, self._parameters, self.masters, context)
        self.steps, self._max_grad_norm = 0, max_grad_norm
        self._loss_scale = _FIRST_LOSS_SCALE if autocast == torch.float16 else None
        self._secrecy = Secrecy(context.secret_seed, model)
        # Opacus's optimisers have this attribute. Their guarantee also needs the batches to be secret.
        self.adds_noise = hasattr(self.optimizer, "noise_multiplier")

    def turn(self) -> AbstractContextManager[None]:
        """Surrounds all the round's steps."""
        return self._secrecy.drawing() if self.adds_noise else nullcontext()

    def begin_step(self) -> None:
        if hasattr(self.optimizer, "zero_grad"):
            self.optimizer.zero_grad()

    def backward(self, loss: Tensor) -> None:
        (loss * self._loss_scale if self._loss_scale else loss).backward()

    @torch.no_grad()
    def step(self, scale: float) -> None:
        """Follows the accumulated gradients times `scale`, and clears them."""
        scale /= self._loss_scale or 1
        for name, parameter in self._parameters.items():
            master, gradient = self.masters[name], parameter.grad
            parameter.grad = None
            if gradient is not None:
                master.grad = gradient.to(master.dtype) if scale == 1 else gradient.to(master.dtype) * scale
        gradients = [master.grad for master in self.masters.values() if master.grad is not None]
        if self._loss_scale and self._loss_scale > 1 and not all(it.isfinite().all() for it in gradients):
            self._loss_scale /= 2
            for master in self.masters.values():
                master.grad = None
            return
        if self._max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self.masters.values(), self._max_grad_norm)
        for name, master in self.masters.items():
            term = self._mu * (master - self._anchors[name]) if self._mu else self._corrections.get(name)
            if term is not None:
                master.grad = term.clone() if master.grad is None else term + master.grad
        self.steps += 1
        # Whatever an optimiser draws may be its privacy noise, which a replay from the job's seed would cancel.
        with nullcontext() if self.adds_noise else self._secrecy.drawing():
            self.optimizer.step()
        for name, parameter in self._parameters.items():
            master = self.masters[name]
            master.grad = None
            if master is not parameter:
                parameter.copy_(master)


def default_loss(output: Any, target: Any) -> Tensor:
    if isinstance(target, Mapping):
        loss: Tensor | None = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        if loss is None:
            raise Error("the module's output has no `loss`; put `labels` in the batch, or pass `loss`")
        return loss
    # Cross-entropy accepts one output or real targets too, and would then silently learn nothing useful.
    if not _is_classification(output, target):
        raise Error(
            "the default loss, cross-entropy, needs a score for each of two or more classes and integer targets; "
            "pass another, such as loss=torch.nn.MSELoss()"
        )
    return nn.functional.cross_entropy(output, target.long())


def default_metrics(output: Any, target: Any) -> dict[str, Tensor]:
    if not _is_classification(output, target) or target.ndim != 1:
        return {}
    return {"accuracy": (output.argmax(1) == target).cpu().double().mean()}


def _is_classification(output: Any, target: Any) -> bool:
    if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
        return False
    return target.dtype in INTEGERS and output.ndim == target.ndim + 1 and output.shape[1] > 1
