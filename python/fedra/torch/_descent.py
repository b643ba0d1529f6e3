"""The loss, and the steps that follow its gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import Context, Error
from ._batches import Secrecy
from ._state import HALVES, INTEGERS, to_tensor


class Descent:
    """A round's optimiser, with FedProx's pull towards the round's starting weights.

    A half-precision parameter is stepped through a float32 master copy, since its own few digits would round most
    small steps to nothing.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Mapping[str, NDArray[Any]],
        optimizer: Callable[..., torch.optim.Optimizer],
        context: Context,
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
        options = {key: training[key] for key in ("momentum", "weight_decay") if training.get(key)}
        options["lr"] = context.learning_rate
        try:
            self._optimizer = optimizer(list(self.masters.values()), **options)
        except TypeError as error:
            raise Error(f"`optimizer` must take parameters and the job's settings, {options}: {error}") from error
        self._secrecy = Secrecy(context.secret_seed, model)
        # Opacus's optimisers have this attribute. Their guarantee also needs the batches to be secret.
        self._adds_noise = hasattr(self._optimizer, "noise_multiplier")

    def turn(self) -> AbstractContextManager[None]:
        """Surrounds all the round's steps."""
        return self._secrecy.drawing() if self._adds_noise else nullcontext()

    @torch.no_grad()
    def step(self, scale: float) -> None:
        """Follows the accumulated gradients times `scale`, and clears them."""
        for name, parameter in self._parameters.items():
            master, gradient = self.masters[name], parameter.grad
            parameter.grad = None
            if gradient is not None:
                gradient = gradient.to(master.dtype)
                gradient = gradient if scale == 1 else gradient * scale
            if self._mu:
                pull = self._mu * (master - self._anchors[name])
                gradient = pull if gradient is None else pull + gradient
            master.grad = gradient
        # Whatever an optimiser draws may be its privacy noise, which a replay from the job's seed would cancel.
        with nullcontext() if self._adds_noise else self._secrecy.drawing():
            self._optimizer.step()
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
