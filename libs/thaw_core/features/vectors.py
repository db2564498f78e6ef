"""Normalisation of dense feature vectors."""

import numpy as np
from numpy.typing import NDArray


def unit_length(vectors: NDArray) -> NDArray:
    """Scale each row to an L2 norm of one. A row of zeros stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
