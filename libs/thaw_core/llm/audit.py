"""Measure how often each judge prefers a user's real next item to a random one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.hashing import seed_of
from thaw_core.data.schemas import AUDIT, BLEND
from thaw_core.evaluation.bootstrap import USER_BUCKETS, Bootstrap, Estimate
from thaw_core.llm.blend import TEXT_SIGNALS, fit_blend_weights
from thaw_core.llm.judge import SIGNALS, Verdicts
from thaw_core.settings import Judge
from thaw_core.settings.runs import NO_LLM

FOLDS = 5
MIN_USERS = 10
"""With fewer users a bootstrap interval is meaningless, so no judge can beat chance."""


@dataclass(frozen=True)
class AuditPairs:
    """The audit's pairs. In each, the first item is the user's real next item."""

    users: Sequence[str]
    is_cold: NDArray[np.bool_]
    similarity: NDArray
    """[pairs, TEXT_SIGNALS]: the first item's text similarity minus the second's."""
    model: NDArray | None = None
    """The same for the score of the trained model, if there is one."""


@dataclass(frozen=True)
class JudgeResult:
    """One LLM judge's verdicts on a prefix of the audit's queries."""

    name: str
    judge: Judge
    verdicts: list[Verdicts]
    cost: dict[str, float]
    """The audit table's speed and cost columns, from `estimate_cost`."""

    @property
    def signals(self) -> NDArray:
        """[pairs, SIGNALS] for all the queries that were judged."""
        empty = np.empty((0, len(SIGNALS[self.judge.asking])))
        return np.vstack([empty, *(verdicts.signals for verdicts in self.verdicts)])


class JudgeAudit:
    """Compute each judge's accuracy, and fit the weights of the `default` blend.

    A tie or a missing answer counts as half correct. Blends are cross-validated by user. What a
    judge adds is the accuracy of its blend with the trained model, less that of the model.

    Args:
        pairs: All the pairs, in query order.
        results: One for each LLM judge. The first is the LLM of the `default` blend, and must cover
            every pair.
        seed: Seeds the folds and the bootstrap.
    """

    def __init__(self, pairs: AuditPairs, results: list[JudgeResult], seed: int) -> None:
        self.pairs, self.results = pairs, results
        hashes = np.array([seed_of(seed, "audit", user) for user in pairs.users], np.int64)
        buckets, self.bucket = np.unique(hashes % USER_BUCKETS, return_inverse=True)
        self.fold = hashes // USER_BUCKETS % FOLDS
        self.bootstrap, self.buckets = Bootstrap(max(1, len(buckets)), seed), len(buckets)
        self.signals = np.hstack([np.nan_to_num(results[0].signals), pairs.similarity])

    def blend_table(self) -> pa.Table:
        """Return the weight of each signal, fitted on all pairs."""
        names = [*SIGNALS[self.results[0].judge.asking], *TEXT_SIGNALS]
        return pa.table({"signal": names, "weight": fit_blend_weights(self.signals)}, BLEND)

    def audit_table(self) -> pa.Table:
        """Return a row for each judge, with its accuracy and its gain over text similarity."""
        return pa.Table.from_pylist(list(self._rows()) if self.buckets else [], AUDIT)

    def _rows(self) -> Iterator[dict[str, Any]]:
        text_margins = dict(zip(TEXT_SIGNALS, self.pairs.similarity.T, strict=True))
        text_margins["text-blend"] = self._cross_validated_margins(self.pairs.similarity)
        best_text = max(text_margins.values(), key=lambda margins: self._accuracy(margins).value)
        main_result = self.results[0]
        model_columns = {"model": main_result.judge.model, "asking": main_result.judge.asking}
        row = self._row("default", self._cross_validated_margins(self.signals), best_text)
        yield row | self._addition(self.signals, row) | model_columns | main_result.cost
        for result in self.results:
            row = self._row(result.name, result.signals[:, 0], best_text)
            row |= self._addition(np.nan_to_num(result.signals), row)
            row |= {"model": result.judge.model, "asking": result.judge.asking} | result.cost
            if result.judge.asking == "choice":
                odds = np.array([a.value for verdicts in result.verdicts for a in verdicts.answers])
                odds = odds[~np.isnan(odds)]
                row["first_share"] = (np.sign(odds).mean() + 1) / 2 if len(odds) else None
            yield row
        if self.pairs.model is not None:
            yield self._row(NO_LLM, self.pairs.model, best_text)
        for name, margins in {"text-similarity": best_text, **text_margins}.items():
            yield self._row(name, margins, best_text)

    def _row(self, name: str, margins: NDArray, baseline: NDArray) -> dict[str, Any]:
        count, accuracy = len(margins), self._accuracy(margins)
        gain = accuracy - self._accuracy(baseline[:count])
        has_enough_users = len(set(self.bucket[:count])) >= MIN_USERS
        return {
            "judge": name,
            **_columns(accuracy, "accuracy", "low", "high"),
            **_columns(gain, "gain", "gain_low", "gain_high"),
            "pairs": count,
            "cold_pairs": int(self.pairs.is_cold[:count].sum()),
            "unanswered": int(np.isnan(margins).sum()),
            "beats_chance": has_enough_users and accuracy.interval[0] > 0.5,
        }

    def _addition(self, signals: NDArray, row: dict[str, Any]) -> dict[str, Any]:
        """The columns that say what a judge's signals add to the trained model."""
        if self.pairs.model is None:
            return {}
        model = self.pairs.model[: len(signals)]
        together = self._cross_validated_margins(np.column_stack([model, signals]))
        added = self._accuracy(together) - self._accuracy(model)
        adds = row["beats_chance"] and added.interval[0] > 0
        return _columns(added, "added", "added_low", "added_high") | {"adds": adds}

    def _accuracy(self, margins: NDArray) -> Estimate:
        bucket, correct = self.bucket[: len(margins)], (np.sign(np.nan_to_num(margins)) + 1) / 2
        sums, counts = (np.bincount(bucket, values, self.buckets) for values in (correct, None))
        return self.bootstrap.mean(sums, counts)

    def _cross_validated_margins(self, signals: NDArray) -> NDArray:
        """Score each fold's pairs with weights that were fitted on the other folds."""
        margins, folds = np.zeros(len(signals)), self.fold[: len(signals)]
        for fold in range(FOLDS):
            weights = fit_blend_weights(signals[folds != fold])
            margins[folds == fold] = signals[folds == fold] @ weights
        return margins


def _columns(estimate: Estimate, *names: str) -> dict[str, float]:
    return dict(zip(names, (estimate.value, *estimate.interval), strict=True))
