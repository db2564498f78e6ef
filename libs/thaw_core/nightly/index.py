"""An inverted-file index: items in clusters, of which a request scores only the most promising.

A plain vector index knows one dot product. This one's centroids also have the items' title words
and their bias, and its clusters are of items that real requests score alike.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.ragged import Ragged
from thaw_core.nightly.products import ALL, dot
from thaw_core.nightly.scoring import BatchScorer, Term
from thaw_core.nightly.signals import TitleSimilarity, VectorSignal
from thaw_core.ranking.topk import top_k_of

MOST_CLUSTERS, LEAST_MEMBERS = 4096, 16
"""A catalog has MOST_CLUSTERS at a million items, and as many more or fewer as the root says."""
CLUSTERED_WIDTH = 96
SPREADS = 2.5
"""A cluster's promise is its mean score plus this many standard deviations."""
_ITEMS_AT_ONCE = 2**15


@dataclass(frozen=True)
class ClusterIndex:
    members: Ragged
    centroids: NDArray[np.float32]
    """[clusters, width]: the mean of the weighted item vectors of every vector signal."""
    words: sparse.csr_array
    """[words, clusters]: the mean of the titles' weights."""
    bias: NDArray[np.float64]

    @classmethod
    def build(cls, sample: BatchScorer, bias: NDArray) -> Self:
        """Cluster the items whose bias is finite, by how the sample's requests score them."""
        items = np.flatnonzero(np.isfinite(bias)).astype(np.int32)
        queries = np.hstack([_query_vectors(sample), np.ones((len(sample.batch), 1))])
        _, strengths, axes = np.linalg.svd(queries / len(queries) ** 0.5, full_matrices=False)
        # A distance after this projection is the typical difference between two items' scores.
        projection = (axes.T * strengths)[:, :CLUSTERED_WIDTH].astype(np.float32)
        parts = np.array_split(items, len(items) // _ITEMS_AT_ONCE + 1)
        points = np.vstack(
            [
                np.hstack([_item_vectors(sample, part), bias[part, None]], dtype=np.float32)
                @ projection
                for part in parts
            ]
        )
        members = _cluster(points)
        shares = 1 / members.lengths[members.owners]
        means = sparse.csr_array(
            (shares, members.values, members.offsets), (len(members), len(items))
        )
        squares = means @ np.square(points, dtype=np.float64).sum(axis=1)
        variances = squares - np.square(means @ points).sum(axis=1)
        by_item, centroids, start = means.tocsc(), np.zeros((len(members), len(projection) - 1)), 0
        for part in parts:
            centroids += by_item[:, start : start + len(part)] @ _item_vectors(sample, part)
            start += len(part)
        return cls(
            Ragged(items[members.values], members.offsets),
            centroids.astype(np.float32),
            (means @ sample.items.features.words[items]).T.tocsr(),
            means @ bias[items] + SPREADS * np.sqrt(variances.clip(0)),
        )

    def search(self, scorer: BatchScorer, count: int) -> list[NDArray[np.int32]]:
        """For each request, up to `count` items that it allows, from its best clusters."""
        promise = dot(_query_vectors(scorer), self.centroids, ALL) + self.bias
        for term, prepared in scorer.terms:
            if isinstance(term.signal, TitleSimilarity):
                promise += term.weight * (prepared.weights @ self.words).toarray()
        clusters, lengths = np.arange(len(self.members), dtype=np.int32), self.members.lengths
        # Several times as many as are needed, since a filter may leave few of their items.
        probes = min(len(clusters), 8 * count * len(clusters) // max(1, lengths.sum()) + 8)
        best, found = top_k_of(promise.astype(np.float32), clusters, probes).items, []
        for request, probed in zip(scorer.batch.requests, best, strict=True):
            if request.allowed is None:
                probed = probed[: np.searchsorted(lengths[probed].cumsum(), count) + 1]
            items = self.members.take(probed).values
            found.append(
                (items if request.allowed is None else items[request.allowed[items]])[:count]
            )
        return found


def _vector_terms(scorer: BatchScorer) -> list[tuple[Term, Any]]:
    return [each for each in scorer.terms if isinstance(each[0].signal, VectorSignal)]


def _query_vectors(scorer: BatchScorer) -> NDArray[np.float64]:
    sides = [prepared for _, prepared in _vector_terms(scorer)]
    return np.hstack([*sides, np.empty((len(scorer.batch), 0))])


def _item_vectors(scorer: BatchScorer, items: NDArray) -> NDArray[np.float64]:
    sides = [
        np.reshape(term.weight_at(items), (-1, 1)) * term.signal.item_vectors(scorer.items)[items]
        for term, _ in scorer.terms
        if isinstance(term.signal, VectorSignal)
    ]
    return np.hstack([*sides, np.empty((len(items), 0))])


def _cluster(points: NDArray[np.float32]) -> Ragged:
    """The rows of each cluster, by k-means. Large clusters, as of equal items, are cut up."""
    from sklearn.cluster import KMeans  # a service only searches, and lacks scikit-learn
    from sklearn.exceptions import ConvergenceWarning

    count = min(len(points) // LEAST_MEMBERS, int(MOST_CLUSTERS * (len(points) / 2**20) ** 0.5))
    labels = np.zeros(len(points), int)
    if count > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # The catalog is in hash order, so its start is a random sample.
            means = KMeans(count, init="random", n_init=1, max_iter=6, random_state=0)
            labels = means.fit(points[: LEAST_MEMBERS * count]).predict(points)
    whole = Ragged.of(np.argsort(labels, kind="stable"), np.bincount(labels))
    starts = np.flatnonzero(whole.positions % max(1, len(points) // max(1, count)) == 0)
    return Ragged(whole.values, np.append(starts, len(points)))
