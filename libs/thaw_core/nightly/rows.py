"""Lists as the rows that are published."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.schemas import LISTS
from thaw_core.nightly.bundle import Answers, Bundle
from thaw_core.nightly.reasons import REASONS
from thaw_core.ranking.topk import NO_ITEM


def list_rows(bundle: Bundle, answers: Answers) -> tuple[NDArray[np.int64], pa.Table]:
    """Each row's position among the lists, and the rows of LISTS."""
    ids, slots = bundle.items.features.ids.to_arrow(), np.nonzero(answers.lists.items != NO_ITEM)
    items, liked = answers.lists.items[slots], answers.reasons.items[slots]
    columns = {
        "rank": slots[1] + 1,
        "item_id": ids.take(items),
        "score": answers.lists.scores[slots],
        "is_cold": bundle.items.users[items] == 0,
        "is_new": bundle.served.refresh.is_new[items],
        "reason": pa.array(map(str, REASONS)).take(answers.reasons.codes[slots]),
        "reason_item": ids.take(pa.array(liked, mask=liked == NO_ITEM)),
        "release": pa.repeat(bundle.release, len(items)),
    }
    return slots[0], pa.table(columns).cast(LISTS)
