"""Loss functions, each with one value for each example, and a check for divergence."""

from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.errors import InputError


def sampled_softmax(positive: Tensor, negatives: Tensor, is_target: Tensor) -> Tensor:
    """Cross-entropy of [T] positive scores against [T, n] negative ones.

    `is_target`, [T, n], marks the accidental hits: negatives that are the row's own target.
    """
    others = negatives.masked_fill(is_target, -1e9).logsumexp(dim=1)
    return F.softplus(others - positive)


def preference_loss(score_a: Tensor, score_b: Tensor, probability: Tensor) -> Tensor:
    """Cross-entropy against P(A beats B). When that is 0 or 1, this is BPR."""
    return F.binary_cross_entropy_with_logits(score_a - score_b, probability, reduction="none")


def require_finite(model: nn.Module, section: str) -> None:
    """Raise InputError if a weight is not finite. It tells to lower `section`.learning_rate."""
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise InputError(f"The weights have diverged: lower {section}.learning_rate.")
