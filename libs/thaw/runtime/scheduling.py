"""Run one stage of a planned backtest, for a scheduler that submits each stage to its engine."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from thaw.engines.executor import SubmittedExecutor
from thaw.runtime import session
from thaw.runtime.plan import BACKTEST_STAGES, Plan
from thaw.runtime.runner import run_steps
from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.stages.specs import STAGES
from thaw_core.stages.task import Task


class _Submitter(NamedTuple):
    variable: str
    """An environment variable that the submitter sets for the program that it runs."""
    command: str


_SUBMITTERS = {
    "spark": _Submitter("PYSPARK_GATEWAY_PORT", "spark-submit $(which thaw-submit.py)"),
    "ray": _Submitter("RAY_JOB_CONFIG_JSON_ENV_VAR", "ray job submit -- thaw"),
}
_RUN_WITH = {"audit": ("train",), "evaluate": ("statistics", "ranker", "replay")}
"""Stages of the same engine, whose steps need no submission of their own if the key needs them."""


def run_stage(out: str | Path, stage: str, quiet: bool) -> tuple[str, ...]:
    """Run the stale steps of one stage, and return their labels."""
    if stage not in BACKTEST_STAGES:
        nearest = get_close_matches(stage, BACKTEST_STAGES, n=1, cutoff=0)[0]
        raise InputError(f"A backtest has no stage {stage!r}: did you mean {nearest!r}?")
    submitter = _SUBMITTERS.get(STAGES[stage])
    if submitter and submitter.variable not in os.environ:
        raise InputError(
            f"The {stage} stage runs on the engine that it is submitted to: run "
            f"{submitter.command} stage DIR {stage}, or thaw backtest --until {stage}."
        )
    with session.lock_session(Workspace.open(out), quiet) as work:
        workspace, plan = work.workspace, _stored_plan(work.workspace)
        steps = plan.needed_for(lambda step: step.stage == stage)
        for step, state in zip(steps, workspace.states(steps), strict=True):
            if step.stage not in (stage, *_RUN_WITH.get(stage, ())) and state != "done":
                raise InputError(f"{stage} needs the stage {step.stage}: run that first.")
        resources = plan.settings.resources
        with SubmittedExecutor(workspace, resources, 0, work.display.say) as executor:
            return tuple(run_steps(plan, steps, workspace, executor, work.display))


def _stored_plan(workspace: Workspace) -> Plan:
    """Return the folder's backtest plan, if this version of thaw made it."""
    plan, fix = workspace.plan("backtest"), "run thaw backtest --until plan"
    if plan is None:
        raise InputError(f"No backtest is planned in {workspace.path}: {fix} first.")
    versions = {name: kind.version for name, kind in Task.kinds.items()}
    if any(step.version != versions.get(step.kind) for step in plan.steps):
        raise InputError(f"Another version of thaw made the plan: {fix} with this one.")
    return plan
