"""The two terms of corpus tuning. Each is a sum over the batch."""

from torch import Tensor


def bag_of_words_loss(logits: Tensor, words: Tensor, is_wanted: Tensor) -> Tensor:
    """One softmax over [B, vocabulary] logits predicts each wanted one of [B, L] words."""
    return -(logits.float().log_softmax(dim=1).gather(1, words) * is_wanted).sum()


def divergence(mean: Tensor, log_spread: Tensor) -> Tensor:
    """KL from these [B, width] Gaussians to the standard one."""
    return ((mean**2 + (2 * log_spread).exp() - 1) / 2 - log_spread).sum()
