"""The losses. Each gives one value for each example."""

from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.errors import InputError


def sampled_softmax(positive: Tensor, negatives: Tensor, is_target: Tensor) -> Tensor:
    """Cross-entropy of [T] target scores against [T, n] others, less those that are the target."""
    others = negatives.masked_fill(is_target, -1e9).logsumexp(dim=1)
    return F.softplus(others - positive)


def preference_loss(score_a: Tensor, score_b: Tensor, probability: Tensor) -> Tensor:
    """Cross-entropy against P(A beats B). When that is 0 or 1, this is BPR."""
    return F.binary_cross_entropy_with_logits(score_a - score_b, probability, reduction="none")


def require_finite(model: nn.Module, section: str) -> None:
    """Raise if training has diverged. `section` is that of the learning rate's setting."""
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise InputError(f"The weights have diverged: lower {section}.learning_rate.")
