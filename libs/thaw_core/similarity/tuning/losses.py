"""The two loss terms of corpus tuning. Each is summed over the batch."""

from torch import Tensor


def bag_of_words_loss(logits: Tensor, words: Tensor, is_target: Tensor) -> Tensor:
    """Return the cross-entropy of the target tokens, under one softmax for each text.

    `logits` is [B, vocabulary]. `words` and `is_target` are [B, L].
    """
    return -(logits.float().log_softmax(dim=1).gather(1, words) * is_target).sum()


def kl_divergence_loss(mean: Tensor, log_spread: Tensor) -> Tensor:
    """Return the KL divergence from these [B, width] diagonal Gaussians to N(0, I)."""
    return ((mean**2 + (2 * log_spread).exp() - 1) / 2 - log_spread).sum()
