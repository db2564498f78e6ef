"""How often each judge prefers a user's real next item to a random one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.hashing import seed_of
from thaw_core.data.schemas import AUDIT, BLEND
from thaw_core.evaluation.bootstrap import USER_BUCKETS, Bootstrap, Estimate
from thaw_core.llm.blend import TEXT_SIGNALS, fit_weights
from thaw_core.llm.judge import SIGNALS, Verdicts
from thaw_core.settings import Judge

_ESTIMATES = ("accuracy", "low", "high", "gain", "gain_low", "gain_high", "first_share")
FOLDS = 5
MIN_USERS = 10
"""With fewer, a bootstrap over users says nothing, and no judge counts as better than chance."""


@dataclass(frozen=True)
class AuditPairs:
    """In each, the first item is the real one."""

    users: Sequence[str]
    is_cold: NDArray[np.bool_]
    similarity: NDArray
    """[pairs, TEXT_SIGNALS]"""


@dataclass(frozen=True)
class JudgeResult:
    """An LLM's verdicts on the first so many queries."""

    name: str
    judge: Judge
    verdicts: list[Verdicts]
    cost: dict[str, float]

    @property
    def signals(self) -> NDArray:
        none = np.empty((0, len(SIGNALS[self.judge.asking])))
        return np.vstack([none, *(verdicts.signals for verdicts in self.verdicts)])


class JudgeAudit:
    """A blend is judged on users that it was not fitted on. A tie or no answer is half right."""

    def __init__(self, pairs: AuditPairs, heard: list[JudgeResult], seed: int) -> None:
        """The first that was heard is the LLM in the `default` judge, and heard every query."""
        self.pairs, self.heard = pairs, heard
        hashes = np.array([seed_of(seed, "audit", user) for user in pairs.users], np.int64)
        buckets, self.bucket = np.unique(hashes % USER_BUCKETS, return_inverse=True)
        self.fold = hashes // USER_BUCKETS % FOLDS
        self.bootstrap, self.buckets = Bootstrap(max(1, len(buckets)), seed), len(buckets)
        self.gaps = np.hstack([np.nan_to_num(heard[0].signals), pairs.similarity])

    def blend(self) -> pa.Table:
        names = [*SIGNALS[self.heard[0].judge.asking], *TEXT_SIGNALS]
        return pa.table({"signal": names, "weight": fit_weights(self.gaps)}, BLEND)

    def table(self) -> pa.Table:
        return pa.Table.from_pylist(list(self._rows()) if self.buckets else [], AUDIT)

    def _rows(self) -> Iterator[dict[str, Any]]:
        texts = dict(zip(TEXT_SIGNALS, self.pairs.similarity.T, strict=True))
        texts["text-blend"] = self._held_out(self.pairs.similarity)
        best = max(texts.values(), key=lambda margins: self._accuracy(margins).value)
        main = self.heard[0]
        about = {"model": main.judge.model, "asking": main.judge.asking}
        yield self._row("default", self._held_out(self.gaps), best) | about | main.cost
        for heard in self.heard:
            row = self._row(heard.name, heard.signals[:, 0], best)
            row |= {"model": heard.judge.model, "asking": heard.judge.asking} | heard.cost
            if heard.judge.asking == "choice":
                odds = np.array([a.value for verdicts in heard.verdicts for a in verdicts.answers])
                odds = odds[~np.isnan(odds)]
                row["first_share"] = (np.sign(odds).mean() + 1) / 2 if len(odds) else None
            yield row
        for name, margins in {"text-similarity": best, **texts}.items():
            yield self._row(name, margins, best)

    def _row(self, name: str, margins: NDArray, baseline: NDArray) -> dict[str, Any]:
        count, accuracy = len(margins), self._accuracy(margins)
        gain = accuracy - self._accuracy(baseline[:count])
        has_users = len(set(self.bucket[:count])) >= MIN_USERS
        figures = accuracy.value, *accuracy.interval, gain.value, *gain.interval
        return dict(zip(_ESTIMATES, figures, strict=False)) | {
            "judge": name,
            "pairs": count,
            "cold_pairs": int(self.pairs.is_cold[:count].sum()),
            "unanswered": int(np.isnan(margins).sum()),
            "beats_chance": has_users and accuracy.interval[0] > 0.5,
        }

    def _accuracy(self, margins: NDArray) -> Estimate:
        bucket, right = self.bucket[: len(margins)], (np.sign(np.nan_to_num(margins)) + 1) / 2
        sums, counts = (np.bincount(bucket, values, self.buckets) for values in (right, None))
        return self.bootstrap.mean(sums, counts)

    def _held_out(self, gaps: NDArray) -> NDArray:
        margins = np.zeros(len(gaps))
        for fold in range(FOLDS):
            margins[self.fold == fold] = gaps[self.fold == fold] @ fit_weights(
                gaps[self.fold != fold]
            )
        return margins
