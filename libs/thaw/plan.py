"""The stage graph of a backtest: which steps there are, and which tables join them."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from thaw.config import variants
from thaw.stages import STAGES, UNTIL
from thaw_core.errors import InputError
from thaw_core.hashing import digest
from thaw_core.runs import RUNS, Run
from thaw_core.settings import Settings
from thaw_core.sources import Source

Tables = dict[str, str]
"""From a stage's name for a table to the table's name in the workspace."""

VALIDATION = "validation/"
REPORT = "report.html"


class Step(BaseModel, frozen=True):
    stage: str
    version: int
    folder: str
    """Where its tables are, such as `validation/runs/default/`."""
    params: dict[str, Any]
    inputs: Tables
    outputs: Tables
    files: tuple[str, ...] = ()
    """What it writes into the workspace besides tables."""

    @property
    def label(self) -> str:
        return " ".join(
            [self.stage, *(part for part in self.folder.split("/")[:-1] if part != "runs")]
        )

    @property
    def is_validation(self) -> bool:
        return VALIDATION in self.folder


class Plan(BaseModel):
    """Steps in an order in which each comes after those that it reads from."""

    settings: Settings
    sources: dict[str, Source]
    steps: list[Step] = []

    @property
    def writers(self) -> dict[str, Step]:
        return {table: step for step in self.steps for table in step.outputs.values()}

    def needed_for(self, is_goal: Callable[[Step], bool]) -> list[Step]:
        """The goals, and all that they depend on."""
        wanted: set[str] = set()
        needed = []
        for step in reversed(self.steps):
            if is_goal(step) or wanted.intersection(step.outputs.values()):
                needed.append(step)
                wanted.update(step.inputs.values())
        return needed[::-1]

    def until(self, stage: str | None) -> list[Step]:
        if stage is not None and stage not in UNTIL:
            nearest = get_close_matches(stage, UNTIL, n=1, cutoff=0)[0]
            raise InputError(f"--until has no stage {stage!r}: did you mean {nearest!r}?")
        if stage == "validate":
            return self.needed_for(lambda step: step.is_validation)
        order = list(STAGES)
        wanted = order[: order.index(stage) + 1] if stage in STAGES else order
        return self.needed_for(lambda step: step.stage in wanted)


def backtest_plan(
    settings: Settings,
    sources: dict[str, Source],
    pin: Callable[[Settings], Settings] = lambda settings: settings,
) -> Plan:
    """`pin` gives the pretrained models their exact revisions."""
    plan = Plan(settings=pin(settings), sources=sources)
    main = _Backtest(plan, plan.settings)
    inputs, points = main.add(), []
    for name, value, changed in variants(settings):
        table = _Backtest(plan, pin(changed), f"sweep/{name}/{_slug(value)}/").add()["metrics"]
        inputs[table] = table
        points.append({"setting": name, "value": str(value), "metrics": table})
    shown = {key: value for key, value in main.values.items() if key != "resources"}
    main.step("report", "", {"settings": shown, "sweep": points}, inputs, "sweep", (REPORT,))
    plan.steps.sort(key=lambda step: list(STAGES).index(step.stage))
    return plan


def _slug(value: object) -> str:
    """A folder name for a value, which no other value has."""
    text = str(value)
    if re.fullmatch(r"\w[\w.-]{0,40}", text):
        return text
    return "-".join([*re.findall(r"\w+", text[-40:]), digest(text)[:6]])


class _Backtest:
    """Adds the steps of one backtest. A step that the plan already has is shared."""

    def __init__(self, plan: Plan, settings: Settings, root: str = "") -> None:
        self.plan, self.settings, self.root = plan, settings, root
        self.values = settings.model_dump(mode="json")

    def add(self) -> Tables:
        """Gives the tables that a report reads."""
        sources = {kind: source.model_dump() for kind, source in self.plan.sources.items()}
        data = self.step(
            "ingest", "", sources | self._of("ingest"), {}, "interactions items rejected profile"
        )
        log = _pick(data, "interactions items")
        if any(RUNS[name].needs_text_vectors for name in self.settings.runs):
            data |= self.step("embed", "", self._of("embed"), _pick(data, "items"), "text_vectors")
        outputs = "catalog sequences queries non_queries moments counts"
        test = self.step("split", "", self._of("split", "seed"), log, outputs)
        served = log | {"served": test["counts"]}
        validation = self.step("split", VALIDATION, self._of("split", "seed"), served, outputs)
        chosen = self._chain(VALIDATION, data | validation, None)
        results = self._chain("", data | test, chosen)
        results |= _pick(data, "profile") | _pick(test, "catalog moments counts")
        return results | {"validation_metrics": chosen["metrics"]}

    def _chain(self, folder: str, split: Tables, chosen: Tables | None) -> Tables:
        """From a split to its figures. Gives those, and each run's model under the run's name."""
        if any(RUNS[name].labels for name in self.settings.runs):
            inputs = _pick(split, "interactions catalog counts")
            pairs = self.step("sample", folder, self._of("sample", "seed"), inputs, "pairs")
            split = split | self.step("judge", folder, self._of("judge"), pairs, "preferences")
        models, shortlists = {}, {}
        for name in self.settings.runs:
            run, place = RUNS[name], f"{folder}runs/{name}/"
            known = _pick(split, "catalog text_vectors" if run.needs_text_vectors else "catalog")
            if run.is_trained:
                inputs = known | _pick(
                    split, "sequences preferences" if run.labels else "sequences"
                )
                inputs |= {"chosen": chosen[name]} if chosen else _pick(split, "moments")
                known |= self.step("train", place, self._training(name, run), inputs, "model")
                models[name] = known["model"]
            inputs, outputs = known | _pick(split, "moments"), "query_vectors item_vectors scorer"
            vectors = self.step("encode", place, {"run": name}, inputs, outputs)
            inputs = vectors | _pick(split, "catalog")
            shortlists[name] = self.step("rank", place, {}, inputs, "shortlists")["shortlists"]
        inputs = shortlists | _pick(split, "catalog queries")
        inputs |= {"validation_curves": chosen["curves"]} if chosen else {}
        params = self._of("runs", "exposure", "seed")
        outputs = "rankings metrics comparisons curves exposure"
        return models | self.step("evaluate", folder, params, inputs, outputs)

    def _training(self, name: str, run: Run) -> dict[str, Any]:
        """Only the settings that this run reads, so that a change to the others leaves it be."""
        applies = {
            "max_shift": run.items == "text",
            "preference_weights": run.labels == "soft",
            "aug_weights": run.labels in ("hard", "shuffled"),
        }
        train = {
            key: value for key, value in self.values["train"].items() if applies.get(key, True)
        }
        history = self.settings.split.max_history
        return {"run": name, "train": train, "max_history": history} | self._of("seed")

    def _of(self, *names: str) -> dict[str, Any]:
        return {name: self.values[name] for name in names}

    def step(
        self,
        stage: str,
        folder: str,
        params: dict[str, Any],
        inputs: Tables,
        outputs: str,
        files: tuple[str, ...] = (),
    ) -> Tables:
        for step in self.plan.steps:
            if (step.stage, step.params, step.inputs) == (stage, params, inputs):
                return dict(step.outputs)
        folder = self.root + folder
        tables = {name: folder + name for name in outputs.split()}
        version = STAGES[stage].version
        self.plan.steps.append(
            Step(
                stage=stage,
                version=version,
                folder=folder,
                params=params,
                inputs=inputs,
                outputs=tables,
                files=files,
            )
        )
        return tables


def _pick(tables: Tables, names: str) -> Tables:
    return {name: tables[name] for name in names.split()}


def waves(steps: Iterable[Step]) -> list[list[Step]]:
    """Runs of steps of one stage, none of which reads another's tables."""
    found: list[list[Step]] = []
    for step in steps:
        written = {
            table for other in (found[-1] if found else []) for table in other.outputs.values()
        }
        if found and found[-1][0].stage == step.stage and written.isdisjoint(step.inputs.values()):
            found[-1].append(step)
        else:
            found.append([step])
    return found
