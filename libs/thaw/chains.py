"""The stage graphs of `backtest` and `audit`."""

import re
from collections.abc import Callable
from typing import Any

from thaw.config import NOT_OF_A_BACKTEST, variants
from thaw.plan import REPORT, VALIDATION, Plan, Step, Tables
from thaw.stages import STAGES
from thaw_core.hashing import digest
from thaw_core.runs import RUNS, Run
from thaw_core.settings import Judge, Settings
from thaw_core.sources import Source

Pin = Callable[[Settings], Settings]
"""Gives the pretrained models their exact revisions."""

SPLIT = "catalog sequences queries non_queries moments counts"
LOG = "interactions hidden guest_events items"


def unpinned(settings: Settings) -> Settings:
    return settings


def backtest_plan(settings: Settings, sources: dict[str, Source], pin: Pin = unpinned) -> Plan:
    plan = Plan(settings=pin(settings), sources=sources)
    main = Chains(plan, plan.settings)
    inputs, points = main.backtest(), []
    for name, value, changed in variants(settings):
        table = Chains(plan, pin(changed), f"sweep/{name}/{_slug(value)}/").backtest()["metrics"]
        inputs[table] = table
        points.append({"setting": name, "value": str(value), "metrics": table})
    shown = {key: value for key, value in main.values.items() if key not in NOT_OF_A_BACKTEST}
    main.step("report", "", {"settings": shown, "sweep": points}, inputs, "sweep", (REPORT,))
    plan.steps.sort(key=lambda step: list(STAGES).index(step.stage))
    return plan


def audit_plan(settings: Settings, sources: dict[str, Source], pin: Pin = unpinned) -> Plan:
    """The judge, the same model asked the other way, and each judge that is swept."""
    plan = Plan(command="audit", settings=pin(settings), sources=sources)
    chains, judge = Chains(plan, plan.settings), plan.settings.judge
    others = {
        f"llm {name}={value}": (swept, settings.audit.pairs)
        for name, value, changed in variants(settings)
        if (swept := pin(changed).judge) != judge
    }
    if judge.engine != "server":  # which may not be able to answer the other way
        other = judge.model_copy(update={"asking": "choice" if judge.asking == "lift" else "lift"})
        others[f"llm-{other.asking}"] = other, min(settings.audit.first_pairs, settings.audit.pairs)
    data = chains.embedded(chains.ingested())
    test, validation = chains.splits(data)
    chains.audit("", data | validation, test, settings.audit.pairs, others)
    plan.steps.sort(key=lambda step: list(STAGES).index(step.stage))
    return plan


def _slug(value: object) -> str:
    """A folder name for a value, which no other value has."""
    text = str(value)
    if re.fullmatch(r"\w[\w.-]{0,40}", text):
        return text
    return "-".join([*re.findall(r"\w+", text[-40:]), digest(text)[:6]])


class Chains:
    """Adds steps to a plan, under one set of settings. A step that the plan has is shared."""

    def __init__(self, plan: Plan, settings: Settings, root: str = "") -> None:
        self.plan, self.settings, self.root = plan, settings, root
        self.values = settings.model_dump(mode="json")
        self.runs = {name: RUNS[name] for name in settings.runs}
        self.is_judged = any(run.labels for run in self.runs.values())

    def backtest(self) -> Tables:
        """Gives the tables that a report reads."""
        data = self.ingested()
        if self.is_judged or any(run.needs_text_vectors for run in self.runs.values()):
            data = self.embedded(data)
        test, validation = self.splits(data)
        if self.is_judged:
            data |= self.audit(VALIDATION, data | validation, test, self.settings.audit.first_pairs)
        chosen = self.evaluated(VALIDATION, data | validation, None)
        results = self.evaluated("", data | test, chosen)
        results |= pick(data, "profile audit" if self.is_judged else "profile")
        results |= pick(test, "catalog moments counts")
        return results | {"validation_metrics": chosen["metrics"]}

    def ingested(self, **params: object) -> Tables:
        params |= {kind: source.model_dump() for kind, source in self.plan.sources.items()}
        outputs = f"{LOG} rejected profile"
        return self.step("ingest", "", params | self.of("ingest", "events"), {}, outputs)

    def embedded(self, data: Tables) -> Tables:
        return data | self.step("embed", "", self.of("embed"), pick(data, "items"), "text_vectors")

    def splits(self, data: Tables, is_serving: bool = False) -> tuple[Tables, Tables]:
        """The main split, and its validation split. For serving, the main one has no test."""
        log, params = pick(data, LOG), self.of("split", "seed")
        main = self.step(
            "split", "", params | ({"is_final": True} if is_serving else {}), log, SPLIT
        )
        params |= {"is_serving": True} if is_serving else {}
        return main, self.step("split", VALIDATION, params, log | {"served": main["counts"]}, SPLIT)

    def audit(
        self,
        folder: str,
        validation: Tables,
        served: Tables,
        pairs: int,
        others: dict[str, tuple[Judge, int]] | None = None,
    ) -> Tables:
        """`others` are more judges to hear, each on this many of the pairs."""
        sample = self.settings.sample

        def queries(pairs: int) -> int:
            return -(-pairs // (sample.candidates - 1))

        shape = {"sample": sample.model_dump(include={"candidates", "history"})}
        params = shape | {"queries": queries(pairs)} | self.of("seed")
        inputs = pick(validation, "interactions catalog queries")
        inputs = self.step("sample", f"{folder}auditing/", params, inputs, "questions")
        inputs |= pick(validation, "catalog text_vectors counts") | {"served": served["counts"]}
        heard = {"llm": (self.settings.judge, pairs), **(others or {})}
        judges = [
            {"name": name, "judge": judge.model_dump(mode="json"), "queries": queries(count)}
            for name, (judge, count) in heard.items()
        ]
        params = {"judges": judges} | self.of("sample", "seed")
        return self.step("audit", folder, params, inputs, "audit blend")

    def judged(self, folder: str, split: Tables, **more: str) -> Tables:
        inputs = pick(split, "interactions catalog counts")
        inputs = self.step("sample", folder, self.of("sample", "seed"), inputs, "pairs")
        inputs |= pick(split, "catalog text_vectors audit blend") | more
        params = self.of("judge") | {"required": self.settings.audit.required}
        return split | self.step("judge", folder, params, inputs, "preferences")

    def trained(
        self, folder: str, name: str, split: Tables, more: Tables, **params: object
    ) -> Tables:
        """What the encode stage needs of a run: its catalog, text vectors and model."""
        run = RUNS[name]
        known = pick(split, "catalog text_vectors" if run.needs_text_vectors else "catalog")
        if not run.is_trained:
            return known
        is_taught = run.labels and "preferences" in split
        inputs = known | pick(split, "sequences preferences" if is_taught else "sequences") | more
        params |= self._training(name, run)
        return known | self.step("train", f"{folder}runs/{name}/", params, inputs, "model")

    def evaluated(self, folder: str, split: Tables, chosen: Tables | None) -> Tables:
        """From a split to its figures. Gives those, and each run's model under the run's name."""
        split = self.judged(folder, split) if self.is_judged else split
        models, shortlists = Tables(), Tables()
        for name, run in self.runs.items():
            place, more = f"{folder}runs/{name}/", pick(split, "moments")
            if run.is_trained and chosen:
                more = {"chosen": chosen[name]}
            known = self.trained(folder, name, split, more)
            models |= {name: known["model"]} if run.is_trained else {}
            inputs, outputs = known | pick(split, "moments"), "query_vectors item_vectors scorer"
            inputs = self.step("encode", place, {"run": name}, inputs, outputs)
            inputs |= pick(split, "catalog")
            shortlists[name] = self.step("rank", place, {}, inputs, "shortlists")["shortlists"]
        inputs = shortlists | pick(split, "catalog queries")
        inputs |= {"validation_curves": chosen["curves"]} if chosen else {}
        params = self.of("runs", "exposure", "seed")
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
        return {"run": name, "train": train, "max_history": history} | self.of("seed")

    def of(self, *names: str) -> dict[str, Any]:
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
        self.plan.steps.append(
            Step(
                stage=stage,
                version=STAGES[stage].version,
                folder=folder,
                params=params,
                inputs=inputs,
                outputs=tables,
                files=files,
            )
        )
        return dict(tables)


def pick(tables: Tables, names: str) -> Tables:
    return {name: tables[name] for name in names.split()}
