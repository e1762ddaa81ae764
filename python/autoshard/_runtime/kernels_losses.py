"""Local forms of losses whose classes are split. Classes are dimension 1, or the only one."""

import torch

from .kernels import Tensors
from .kernels_norms import log_softmax_part

_REDUCE_NONE, _REDUCE_MEAN = 0, 1


def _classes_last(scores: torch.Tensor) -> torch.Tensor:
    return scores.movedim(min(scores.dim() - 1, 1), -1)


def nll_loss_classes(
    self: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    reduction: int,
    ignore_index: int,
    class_offset: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a shard of classes' term of the loss, and the total weight over all classes."""
    if reduction == _REDUCE_MEAN:
        raise ValueError("a mean is not a sum of terms: sum, then divide by the total weight")
    scores = _classes_last(self)
    weights, columns, held = _locate_targets(scores, target, weight, ignore_index, class_offset)
    if scores.shape[-1]:
        loss = torch.where(held, -scores.gather(-1, columns).view(held.shape) * weights, 0)
    else:
        loss = torch.zeros_like(weights)
    if reduction == _REDUCE_NONE and self.dim() > 1:
        return loss, self.new_zeros(())  # As in ATen, which counts nothing here.
    return loss.sum(), weights.sum()


def nll_loss_classes_backward(
    grad_output: torch.Tensor,
    self: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
    class_offset: int,
) -> torch.Tensor:
    """Returns the gradient of a shard of classes. `total_weight` covers the whole batch."""
    grad = self.new_zeros(self.shape)
    if not grad.numel():
        return grad
    scores = _classes_last(grad)
    weights, columns, held = _locate_targets(scores, target, weight, ignore_index, class_offset)
    if reduction == _REDUCE_MEAN:
        grad_output = grad_output / total_weight
    values = torch.where(held, -grad_output * weights, 0)
    scores.scatter_(-1, columns, values.view(columns.shape))
    return grad


def loss_of_classes(
    self: torch.Tensor,
    target: torch.Tensor,
    *,
    reduction: int,
    ignore_index: int,
    class_offset: int,
    class_count: int,
    label_smoothing: float = 0.0,
    weight: torch.Tensor | None = None,
    peak: torch.Tensor | None = None,
    total: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns a shard of classes' term of the loss, unreduced or summed.

    Given the statistics of the softmax, the scores are logits. If not, they are log-probabilities.
    """
    if peak is not None and total is not None:
        self = log_softmax_part(self, peak=peak, total=total, dtype=self.dtype)
    scores = _classes_last(self)
    own = slice(class_offset, class_offset + scores.shape[-1])
    if target.is_floating_point():
        shares = _classes_last(target) * (1 - label_smoothing) + label_smoothing / class_count
        loss = -(scores * (shares if weight is None else shares * weight[own])).sum(-1)
    else:
        options = {"ignore_index": ignore_index, "class_offset": class_offset}
        loss, _ = nll_loss_classes(self, target, weight, reduction=_REDUCE_NONE, **options)
        if label_smoothing:
            spread = -scores.sum(-1) if weight is None else -(scores @ weight[own])
            spread = spread.masked_fill(target.reshape(spread.shape) == ignore_index, 0)
            loss = loss * (1 - label_smoothing) + spread * (label_smoothing / class_count)
    return loss if reduction == _REDUCE_NONE else loss.sum()


def target_weight(
    target: torch.Tensor, *, ignore_index: int, weight: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns the total weight of some targets, as a statistic."""
    counted = target != ignore_index
    weights = counted if weight is None else weight.take(target.long() * counted) * counted
    return weights.sum(dtype=torch.float32).view([1] * target.dim())


def divide_by_weight(loss: torch.Tensor, *, total: torch.Tensor) -> torch.Tensor:
    return (loss / total.view(())).to(loss.dtype)


def _locate_targets(
    scores: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    ignore_index: int,
    class_offset: int,
) -> Tensors:
    """Returns each target's weight, its nearest column in `scores`, and whether it lies there."""
    target = target.long().reshape(scores.shape[:-1])
    counted = target != ignore_index
    if weight is None:
        weights = counted.to(scores.dtype)
    else:
        weights = torch.where(counted, weight.take(target * counted), 0)
    columns = target - class_offset
    nearest = columns.clamp(0, max(scores.shape[-1] - 1, 0))
    return weights, nearest.unsqueeze(-1), counted & (columns == nearest)
