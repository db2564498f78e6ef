"""One stage of a planned backtest, for a scheduler that submits each to its engine."""

import os
from difflib import get_close_matches
from pathlib import Path

from thaw.engines.pair import SubmittedExecutor
from thaw.runtime import session
from thaw.runtime.plan import BACKTEST_STAGES, Plan
from thaw.runtime.runner import run_steps
from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.stages.specs import STAGES
from thaw_core.stages.task import Task

_SUBMITTERS = {
    "spark": ("PYSPARK_GATEWAY_PORT", "spark-submit $(which thaw-submit.py)"),
    "ray": ("RAY_JOB_CONFIG_JSON_ENV_VAR", "ray job submit -- thaw"),
}
"""A variable that each sets for its program, and how it is called."""


def run_stage(out: str | Path, stage: str, quiet: bool) -> tuple[str, ...]:
    """Gives the labels of the steps that ran."""
    if stage not in BACKTEST_STAGES:
        nearest = get_close_matches(stage, BACKTEST_STAGES, n=1, cutoff=0)[0]
        raise InputError(f"A backtest has no stage {stage!r}: did you mean {nearest!r}?")
    variable, submitter = _SUBMITTERS.get(STAGES[stage], (None, None))
    if variable and variable not in os.environ:
        raise InputError(
            f"The {stage} stage runs on the engine that it is submitted to: run {submitter} stage "
            f"DIR {stage}, or thaw backtest --until {stage}."
        )
    with session.lock_session(Workspace.open(out), quiet) as work:
        workspace, plan = work.workspace, _planned(work.workspace)
        steps = plan.needed_for(lambda step: step.stage == stage)
        for step, state in zip(steps, workspace.states(steps), strict=True):
            if step.stage != stage and state != "done":
                raise InputError(f"{stage} needs the stage {step.stage}: run that first.")
        with SubmittedExecutor(workspace, plan.settings.resources, 0, work.display.say) as engines:
            return tuple(run_steps(plan, steps, workspace, engines, work.display))


def _planned(workspace: Workspace) -> Plan:
    plan, fix = workspace.plan("backtest"), "run thaw backtest --until plan"
    if plan is None:
        raise InputError(f"No backtest is planned in {workspace.path}: {fix} first.")
    versions = {name: kind.version for name, kind in Task.kinds.items()}
    if any(step.version != versions.get(step.kind) for step in plan.steps):
        raise InputError(f"Another version of thaw made the plan: {fix} with this one.")
    return plan
