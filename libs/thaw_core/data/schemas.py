"""The columns of every table. `thaw_core.stages.tables` says what each table is.

An `item` is a position in a split's catalog; an `item_id` is the user's own string.
"""

import pyarrow as pa

from thaw_core.data.times import SALES_HALF_LIVES

STRING, BOOL, TIME = pa.string(), pa.bool_(), pa.timestamp("us", tz="UTC")
INT, LONG, FLOAT, DOUBLE = pa.int32(), pa.int64(), pa.float32(), pa.float64()
STRINGS, INTS, VECTOR = pa.list_(STRING), pa.list_(INT), pa.list_(FLOAT)
ATTRIBUTES = pa.list_(pa.struct({"name": STRING, "value": STRING}))
"""A row's columns as text, by their names in the file. A column that is a list repeats its name."""
SALES_COLUMNS = {days: f"sales_{days}d" for days in SALES_HALF_LIVES}
"""The columns of STATISTICS that hold decayed sales, by their half-life in days."""


def extend(schema: pa.Schema, **columns: pa.DataType) -> pa.Schema:
    return pa.schema([*schema, *columns.items()])


def of(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns)


INTERACTIONS = of(user_id=STRING, item_id=STRING, timestamp=TIME, is_target=BOOL, is_seen=BOOL)
HIDDEN = of(user_id=STRING, item_id=STRING, timestamp=TIME, is_return=BOOL)
GUEST_EVENTS = of(item_id=STRING, timestamp=TIME, is_target=BOOL, number=LONG)
ITEMS = of(
    item_id=STRING,
    title=STRING,
    categories=STRING,
    brand=STRING,
    description=STRING,
    launched_at=TIME,
    is_available=BOOL,
    image=STRING,
    is_listed=BOOL,
    first_seen=TIME,
    attributes=ATTRIBUTES,
)
USERS = of(user_id=STRING, attributes=ATTRIBUTES)
REJECTED = of(file=STRING, reason=STRING, row=STRING, place=STRING)
COUNTS = of(name=STRING, value=LONG)
CATALOG = extend(
    ITEMS,
    events=LONG,
    training_events=LONG,
    users=LONG,
    recent_events=DOUBLE,
    age=DOUBLE,
    first_event=TIME,
    item=INT,
    is_cold=BOOL,
)
SERVING_CATALOG = extend(ITEMS, item=INT, is_cold=BOOL, is_listable=BOOL)
SEQUENCES = of(
    key=LONG, user_id=STRING, items=INTS, previous=INTS, ages=VECTOR, are_targets=pa.list_(BOOL)
)
QUERIES = of(
    item=INT,
    item_id=STRING,
    user_id=STRING,
    timestamp=TIME,
    is_return=BOOL,
    is_cold=BOOL,
    is_before_launch=BOOL,
)
NON_QUERIES = extend(QUERIES, reason=STRING)
MOMENTS = of(
    user_id=STRING,
    timestamp=TIME,
    history=INTS,
    newly_seen=INTS,
    targets=INTS,
    is_probe=BOOL,
    draw=DOUBLE,
)
REQUESTS = extend(MOMENTS, new_items=INTS, new_times=pa.list_(LONG))
REPLAY_QUERIES = extend(QUERIES, sales=LONG, week=LONG)
STATISTICS = of(
    refresh=TIME,
    as_of=TIME,
    item=INT,
    users=LONG,
    first_sale=TIME,
    **dict.fromkeys(SALES_COLUMNS.values(), DOUBLE),
    neighbours=INTS,
    weights=pa.list_(DOUBLE),
    buyers=pa.list_(DOUBLE),
)
CALIBRATION = of(history=STRINGS, vector=VECTOR)
RANKERS = of(run=STRING, parameters=STRING)
BREAKDOWN = of(run=STRING, by=STRING, value=LONG, k=LONG, queries=LONG, recall=DOUBLE)
VERDICT = of(run=STRING, baseline=STRING, verdict=STRING)
USER_VECTORS = of(user_id=STRING, vector=VECTOR)
COLD_USERS = of(user_id=STRING, newly_seen=INTS)
TEXT_VECTORS = of(item_id=STRING, vector=VECTOR, key=STRING)
QUESTIONS = of(
    order=INT,
    user_id=STRING,
    timestamp=TIME,
    is_cold=BOOL,
    history=STRINGS,
    history_titles=STRINGS,
    candidates=STRINGS,
    candidate_titles=STRINGS,
)
PAIRS = of(
    key=LONG,
    user_id=STRING,
    timestamp=TIME,
    history=STRINGS,
    history_titles=STRINGS,
    candidates=STRINGS,
    candidate_titles=STRINGS,
    batch=LONG,
)
AUDIT = of(
    judge=STRING,
    model=STRING,
    asking=STRING,
    accuracy=DOUBLE,
    low=DOUBLE,
    high=DOUBLE,
    gain=DOUBLE,
    gain_low=DOUBLE,
    gain_high=DOUBLE,
    added=DOUBLE,
    added_low=DOUBLE,
    added_high=DOUBLE,
    first_share=DOUBLE,
    pairs=LONG,
    cold_pairs=LONG,
    unanswered=LONG,
    beats_chance=BOOL,
    adds=BOOL,
    candidates_per_second=DOUBLE,
    tokens_per_second=DOUBLE,
    job_tokens=DOUBLE,
    job_seconds=DOUBLE,
)
AUDIT_SCOPE = of(judge=STRING, items=STRINGS)
BLEND = of(signal=STRING, weight=DOUBLE)
PREFERENCES = of(
    key=LONG,
    user_id=STRING,
    timestamp=TIME,
    history=STRINGS,
    item_a=STRING,
    item_b=STRING,
    probability=FLOAT,
    blended=FLOAT,
)
MODEL = of(run=STRING, card=STRING)
EPOCHS = of(run=STRING, preference_weight=DOUBLE, epoch=INT, loss=DOUBLE, validation_ndcg=DOUBLE)
ITEM_VECTORS = of(item=INT, vector=VECTOR)
SCORER = of(name=STRING, shape=INTS, values=pa.list_(DOUBLE))
QUERY_VECTORS = of(
    user_id=STRING,
    timestamp=TIME,
    is_probe=BOOL,
    newly_seen=INTS,
    targets=INTS,
    is_fallback=BOOL,
    vector=VECTOR,
    draw=DOUBLE,
)
SHORTLISTS = of(
    user_id=STRING,
    timestamp=TIME,
    is_probe=BOOL,
    is_fallback=BOOL,
    targets=INTS,
    warm_items=INTS,
    warm_scores=VECTOR,
    cold_items=INTS,
    cold_scores=VECTOR,
)
RANKINGS = of(
    run=STRING, user_id=STRING, timestamp=TIME, items=STRINGS, cold_items=STRINGS, is_fallback=BOOL
)
METRICS = of(
    run=STRING,
    group=STRING,
    k=LONG,
    queries=LONG,
    recall=DOUBLE,
    low=DOUBLE,
    high=DOUBLE,
    ndcg=DOUBLE,
    ndcg_low=DOUBLE,
    ndcg_high=DOUBLE,
    recall_among_cold=DOUBLE,
    fallback_share=DOUBLE,
    cold_slot_share=DOUBLE,
    cold_catalog_share=DOUBLE,
)
COMPARISONS = of(
    run=STRING, baseline=STRING, group=STRING, k=LONG, difference=DOUBLE, low=DOUBLE, high=DOUBLE
)
CURVES = of(
    run=STRING,
    level=DOUBLE,
    cold_share=DOUBLE,
    cold_recall=DOUBLE,
    warm_recall=DOUBLE,
    earned_share=DOUBLE,
)
EXPOSURE = of(run=STRING, level=DOUBLE, offset=DOUBLE, cap=INT, chosen_by=STRING)
SWEEP = pa.schema([*of(setting=STRING, value=STRING), *METRICS])
LISTS = of(
    rank=INT,
    item_id=STRING,
    score=FLOAT,
    is_cold=BOOL,
    is_new=BOOL,
    reason=STRING,
    reason_item=STRING,
    release=STRING,
)
RECOMMENDATIONS = pa.schema([*of(user_id=STRING), *LISTS, *of(is_holdout=BOOL)])
BUNDLE = of(format=LONG, release=STRING, files=STRING)
RULE_COSTS = of(run=STRING, k=LONG, recall=DOUBLE, recall_without_rules=DOUBLE, filled_share=DOUBLE)
PUBLIC_VECTORS = of(item_id=STRING, vector=VECTOR, boost=DOUBLE, is_new=BOOL, is_listable=BOOL)
PUBLISHED = of(
    users=LONG,
    slots=LONG,
    k=LONG,
    new_items=LONG,
    new_share=DOUBLE,
    level=DOUBLE,
    offset=DOUBLE,
    cap=LONG,
    typical_new_share=DOUBLE,
    release=STRING,
    index_recall=DOUBLE,
    per_family=LONG,
)
MONITORING = of(
    release=STRING,
    scored_at=TIME,
    is_holdout=BOOL,
    users=LONG,
    active_users=LONG,
    events=LONG,
    hits=LONG,
    hit_rate=DOUBLE,
    new_item_hits=LONG,
    changed_share=DOUBLE,
)
JUDGMENTS = of(
    task=STRING,
    query=STRING,
    candidates=STRINGS,
    choice=STRING,
    shares=pa.list_(DOUBLE),
    votes=LONG,
    labelled_by=STRING,
    is_tied=BOOL,
)
VOTES = of(query=STRING, candidates=STRINGS, choice=STRING, reviewer=STRING, labelled_by=STRING)
REJECTED_VOTES = of(reason=STRING, row=STRING)
REVIEWERS = of(
    reviewer=STRING,
    votes=LONG,
    checks=LONG,
    failed_checks=LONG,
    reliability=DOUBLE,
    is_dropped=BOOL,
)
ENCODER = of(format=LONG, method=STRING, files=STRING)
BACKBONE_VECTORS = of(item_id=STRING, vector=VECTOR, spread=VECTOR, first=VECTOR)
SIMILAR = of(item_id=STRING, rank=INT, similar_id=STRING, score=FLOAT)
REVIEW_TASKS = of(
    place=INT,
    task=STRING,
    query=STRING,
    candidates=STRINGS,
    proposed_by=STRINGS,
    shown=pa.list_(pa.struct({"title": STRING, "image": STRING})),
)
AGREEMENT = of(
    method=STRING, agreement=DOUBLE, low=DOUBLE, high=DOUBLE, tasks=LONG, labelled_by=STRING
)
AGREEMENT_GAPS = of(method=STRING, baseline=STRING, difference=DOUBLE, low=DOUBLE, high=DOUBLE)
DIVERSITY = of(
    method=STRING,
    exploration=STRING,
    target=DOUBLE,
    diversity=DOUBLE,
    level=DOUBLE,
    relevance=DOUBLE,
    agreement=DOUBLE,
    low=DOUBLE,
    high=DOUBLE,
    gain=DOUBLE,
    gain_low=DOUBLE,
    gain_high=DOUBLE,
)
SUMMARY = of(verdict=STRING)
