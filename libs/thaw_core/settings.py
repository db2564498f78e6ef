"""Every setting, with its default. docs/settings.md is the user's copy of this file."""

import re
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from string import Formatter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from thaw_core.errors import InputError
from thaw_core.runs import RUNS
from thaw_core.similar.methods import Method, Way

LIST_LENGTH = 50
CUTOFFS = (5, 10, 50)
QUERIES_PER_BATCH = 16
PURCHASES = ("purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "sale")

Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _midnight(value: object) -> object:
    if re.fullmatch(r"(19|20)\d{6}", str(value)):  # or it would be a second in 1970
        raise ValueError("write a date as 2024-01-31")
    return datetime.combine(value, time()) if type(value) is date else value


def _utc(value: datetime) -> datetime:
    return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


Time = Annotated[datetime, BeforeValidator(_midnight), AfterValidator(_utc)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError("it is not a switch")
        return value


class Columns(Section):
    """The input's column names, where they are not among the usual ones. "" is no column."""

    user_id: str | None = None
    item_id: str | None = None
    timestamp: str | None = None
    catalog_item_id: str | None = None
    title: str | None = None
    categories: str | None = None
    launched_at: str | None = None
    brand: str | None = None
    description: str | None = None
    available: str | None = None
    event_type: str | None = None
    rating: str | None = None
    image: str | None = None


class Ingest(Section):
    columns: Columns = Columns()
    max_rejected: Fraction = 0.05
    """The share of a file's rows that may be broken before the job stops."""
    max_unlisted: Fraction = 0.5
    """The share of events that may be on items that the catalog lacks."""
    log_header: tuple[str, ...] | None = None
    """The column names of a log that has no header."""
    catalog_header: tuple[str, ...] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """Of dates such as 01/02/2024, where the file's own dates do not tell."""
    time_unit: Literal["s", "ms", "us", "ns", "days"] | None = None
    """Of times that are numbers. `days` are a spreadsheet's."""


class Events(Section):
    """What each type of event counts for."""

    targets: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """What is predicted. By default the PURCHASES if the log has any, and else every type."""
    history: tuple[str, ...] | None = None
    """What models read besides the targets. By default every type."""
    seen: tuple[str, ...] | None = None
    """What keeps an item out of the user's lists from then on. By default the targets."""
    min_rating: float | None = None
    """A row with a lower rating is neither target nor history, but its item is still seen."""

    @field_validator("targets", "history", "seen", mode="before")
    @classmethod
    def _lower(cls, types: object) -> object:
        return [str(name).lower() for name in types] if isinstance(types, list | tuple) else types


class Split(Section):
    cut: Time | None = None
    """Training events are strictly before this time. By default, 70% of the events are."""
    allow_repeats: bool = False
    """Whether items in the history are ranked, and a repeat purchase is a query."""
    user_share: Share = 1.0
    """The share of users whose queries are evaluated. All users train."""
    max_history: Annotated[int, Field(ge=1, le=1024)] = 50
    """How many of a history's latest events a model reads."""


class Embed(Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None


class Sample(Section):
    share: Share = 0.2
    """The share of the training queries that are judged."""
    max_queries: Annotated[int, Field(ge=0)] = 400
    """A cap on their number in each split. 0 is no cap."""
    candidates: Annotated[int, Field(ge=2, le=16)] = 4
    """Cold items drawn for each query. Every two of them are a pair."""
    history: Annotated[int, Field(ge=1, le=100)] = 5
    """How many of a history's latest titles the judge is shown."""


class Judge(Section):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A causal language model: its name on the Hugging Face Hub or on the server, or a folder."""
    revision: str | None = None
    asking: Literal["lift", "choice"] = "lift"
    """Likelihood lift, or the A/B question in both orders."""
    engine: Literal["auto", "transformers", "vllm", "server"] = "auto"
    """By default the server if there is a `url`, or vLLM if it is installed and has a GPU."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1."""
    vllm_options: dict[str, Any] = {}
    """More arguments for `vllm.LLM`."""
    noun: str = "products"
    verb: str = "purchased"
    lift_template: str = "{noun} that one customer {verb}, in order:\n{history}"
    choice_template: str = (
        "A user {verb} these {noun}, in this order:\n{history}"
        "Which would the user rather have {verb} next?\nA: {a}\nB: {b}\n"
        "Answer with the letter A or B alone."
    )
    title_tokens: Annotated[int, Field(ge=4, le=512)] = 40
    """A title is cut to this many tokens."""
    prompt_tokens: Annotated[int, Field(ge=64, le=8192)] = 1024
    """A history loses its oldest titles until the whole prompt fits in this many."""

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        # Not a ValueError, whose message would repeat the secret.
        if url is not None and not re.fullmatch(r"https?://[^\s@?#]+", url):
            raise InputError(
                "judge.url must look like http://127.0.0.1:8000/v1, with no password or query: "
                "put the key in the environment variable THAW_API_KEY."
            )
        return url and url.rstrip("/")

    @field_validator("lift_template", "choice_template")
    @classmethod
    def _slots(cls, template: str, info: ValidationInfo) -> str:
        needed = ["history"] if info.field_name == "lift_template" else ["a", "b", "history"]
        slots = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
        named = sorted(slot for slot in slots if slot[0] not in ("noun", "verb"))
        if named != [(name, "", None) for name in needed]:
            listed = ", ".join(f"{{{name}}}" for name in needed)
            raise ValueError(f"it must hold {listed} once, and may hold {{noun}} and {{verb}}")
        if info.field_name == "lift_template" and not template.endswith("{history}"):
            raise ValueError("it must end with {history}, since a candidate continues that list")
        return template

    @model_validator(mode="after")
    def _server_has_url(self) -> Self:
        if self.engine != "auto" and (self.engine == "server") != bool(self.url):
            raise InputError("judge.engine=server and judge.url go together: set both, or neither.")
        return self


class Audit(Section):
    pairs: PositiveInt = 3000
    """How many pairs of a real and a random item `thaw audit` judges."""
    first_pairs: PositiveInt = 450
    """The same for the small audit that comes before any other judging."""
    required: bool = True
    """Whether a judge has to beat chance in that audit before anything is trained on it."""


class Train(Section):
    seed: Seed = 0
    """Varies the weights and the batches, and nothing before them."""
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 128
    layers: PositiveInt = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """By default what validation favoured for each kind of run: see `Run.dropout`."""
    learning_rate: PositiveFloat = 0.002
    precision: Literal["float32", "mixed"] = "float32"
    """`mixed` multiplies in bfloat16. Weights, their updates and the loss stay in float32."""
    batch_events: PositiveInt = 1536
    """Events in a step, over all workers."""
    negatives: Literal["in-batch", "uniform"] = "in-batch"
    """The step's own targets with the logQ correction, or warm items drawn for each step."""
    negative_count: PositiveInt = 512
    epochs: PositiveInt = 20
    """The most that validation may choose."""
    patience: PositiveInt = 2
    """Validation stops after this many epochs without a gain."""
    max_shift: NonNegativeFloat = 0.5
    """How far `default` may move a warm item from its unit-length text vector."""
    preference_weights: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.0, 0.1)
    """Weights of the preference loss among which validation chooses for `default`."""
    aug_weights: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1.0,)
    """The same, for the `aug` and `shuffled` runs."""


class Exposure(Section):
    max_warm_loss: Fraction = 0.1
    """The share of warm recall@50 that may be given up to show cold items."""
    share: Fraction | None = None
    """Instead: the share of the slots that goes to cold items."""


class Serving(Section):
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    """The length of each user's list."""
    new_days: NonNegativeFloat = 60
    """An item is new, and gets the exposure, for this long after its launch..."""
    new_events: PositiveInt = 10
    """...while it has fewer events than this."""
    catalog: Literal["changes", "whole"] = "changes"
    """What a refresh's items file is. An item that a `whole` catalog lacks is withdrawn."""
    min_coverage: Fraction = 0.8
    """The old lists are kept if the new ones have less than this share of their users or slots."""
    now: Time | None = None
    """Items that launch later are not listed. By default, when the command starts."""


class Similar(Section):
    method: Method = "default"
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    exploration: Way = "greedy"
    diversity: Annotated[float, Field(ge=1, le=9)] = 3
    """When exploring: the distinct items in ten draws of a list's first slot."""

    @model_validator(mode="after")
    def _has_spreads(self) -> Self:
        if self.exploration == "thompson" and self.method != "varct":
            raise InputError(
                "Thompson sampling needs the spreads that only varct learns: set "
                "similar.method=varct, or similar.exploration=noise."
            )
        return self


class Backbone(Section):
    """The encoder that `ct` and `varct` tune, and that the `bert` methods use as it is."""

    model: str = "google/bert_uncased_L-2_H-128_A-2"
    revision: str | None = None
    layers: Annotated[int, Field(ge=0)] = 0
    """How many of its first layers are kept. 0 keeps all."""
    tokens: Annotated[int, Field(ge=4, le=512)] = 32
    """A text is cut to this many."""


class Tune(Section):
    epochs: PositiveInt = 20
    batch_texts: PositiveInt = 64
    """Texts in a step, over all workers."""
    learning_rate: PositiveFloat | None = None
    """By default lower for a larger backbone."""
    masked: Share = 0.15
    """The share of tokens that `ct` hides and predicts."""
    beta: NonNegativeFloat = 0.002
    """The weight of `varct`'s KL term."""


class Review(Section):
    tasks: Annotated[int, Field(ge=1, le=10_000)] = 200
    methods: tuple[Method, Method, Method, Method] | None = None
    """Which propose the candidates. By default `similar.method` and three that cost nothing."""


class Resources(Section):
    """How work is spread. A change here reruns nothing."""

    spark_master: str | None = None
    """A cluster's, as `spark-submit --master` takes it. By default thaw starts Spark here."""
    spark_conf: Annotated[dict[str, str], Field(exclude=True)] = {}
    """More Spark properties. They may hold secrets, so they are never stored."""
    ray_address: str | None = None
    """A cluster's dashboard, which takes jobs; or, on one of its nodes, `auto` or HOST:PORT."""
    cpus: PositiveInt | None = None
    """Cores to use. By default, all that this process may run on."""
    spark_memory: Annotated[str, Field(pattern=r"^[1-9]\d*[mg]$")] = "2g"
    partitions: PositiveInt | None = None
    """Spark's shuffle partitions. By default, one for each core, and more for a large input."""
    broadcast_mb: Annotated[int, Field(ge=0, le=1024)] = 256
    """Item vectors up to this size are sent to each Spark worker. More are read by blocks."""
    actors: PositiveInt | None = None
    """Copies of the judge and of the text encoder. By default, one for each GPU or four cores."""
    train_workers: PositiveInt | None = None
    """Data-parallel training workers. By default, one for each GPU, or one."""
    judge_gpus: PositiveInt = 1
    """GPUs over which vLLM splits each copy of the judge (tensor parallelism)."""
    server_requests: Annotated[int, Field(ge=1, le=1024)] = 8
    """Requests that may be open at the judge's server at once."""
    server_timeout: PositiveFloat = 120
    """Seconds to wait for one of them."""
    server_retries: Annotated[int, Field(ge=0)] = 6

    @field_validator("spark_conf", mode="before")
    @classmethod
    def _as_text(cls, conf: object) -> object:
        if not isinstance(conf, dict):
            return conf
        return {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in conf.items()}

    @field_validator("spark_master")
    @classmethod
    def _is_a_master(cls, master: str | None) -> str | None:
        if master and not re.fullmatch(r"yarn|(spark|k8s)://[^\s@?]+", master):
            raise InputError(
                "resources.spark_master must be spark://HOST:PORT, k8s://URL or yarn, with no "
                "password: leave it empty to have thaw start Spark here."
            )
        return master or None

    @field_validator("ray_address")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        if address and not re.fullmatch(r"auto|https?://[^\s@?#]+|[^\s@/]+:\d+", address):
            raise InputError(
                "resources.ray_address must be the dashboard's, such as http://HOST:8265, or on a "
                "node of the cluster `auto` or HOST:PORT: put any token in RAY_AUTH_TOKEN."
            )
        return (address or "").rstrip("/") or None


class Settings(Section):
    profile: Literal["cpu", "gpu"] = "cpu"
    """Sizes judging and tuning. By default `gpu` where the machine has an NVIDIA GPU."""
    seed: Seed = 0
    runs: Annotated[tuple[str, ...], Field(min_length=1)] = (
        "popular",
        "text-history",
        "sasrec-id",
        "sasrec-aug",
        "default",
    )
    ingest: Ingest = Ingest()
    events: Events = Events()
    split: Split = Split()
    embed: Embed = Embed()
    sample: Sample = Sample()
    judge: Judge = Judge()
    audit: Audit = Audit()
    train: Train = Train()
    exposure: Exposure = Exposure()
    serving: Serving = Serving()
    methods: Annotated[tuple[Method, ...], Field(min_length=1)] = (
        "random",
        "tfidf",
        "bm25",
        "sentence",
        "default",
    )
    """Those that `agreement` compares."""
    similar: Similar = Similar()
    backbone: Backbone = Backbone()
    tune: Tune = Tune()
    review: Review = Review()
    resources: Resources = Resources()
    sweep: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = {}
    """For each named setting, other values to try, one setting at a time."""

    @field_validator("runs")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in RUNS:
                nearest = get_close_matches(name, RUNS, n=1, cutoff=0)[0]
                raise ValueError(f"there is no run {name!r}; did you mean {nearest!r}?")
        return tuple(name for name in RUNS if name in names)

    @model_validator(mode="before")
    @classmethod
    def _apply_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("profile") != "gpu":
            return given
        return given | {
            section: defaults | given.get(section, {})
            for section, defaults in GPU_PROFILE.items()
            if isinstance(given.get(section, {}), dict)
        }


GPU_PROFILE: dict[str, dict[str, Any]] = {
    "sample": {"max_queries": 0, "candidates": 2, "history": 10},
    "judge": {"model": "HuggingFaceTB/SmolLM3-3B"},
    "backbone": {"model": "distilbert/distilbert-base-uncased"},
}
