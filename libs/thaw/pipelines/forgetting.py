"""The stage graph of `forget`: a refresh with no new events, from a log without some users."""

from thaw.pipelines.builder import Pin, PlanBuilder
from thaw.pipelines.serving import refresh_plan
from thaw.runtime.plan import BaseSnapshot, Plan, Step, TableRef
from thaw_core.io.sources import Source
from thaw_core.settings import Settings
from thaw_core.stages import tables as t
from thaw_core.stages.specs.forgetting import ForgetTask

_LEFT_OUT = ("recommendations", "calibration")
"""Without the old lists, nothing is monitored. The sample of histories is drawn anew."""


def forget_plan(
    settings: Settings, sources: dict[str, Source], user_ids: str, basis: BaseSnapshot, pin: Pin
) -> Plan:
    """`sources` have no rows. `user_ids` is the path of a Parquet file."""
    earlier = {name: table for name, table in basis.earlier.items() if name not in _LEFT_OUT}
    plan = refresh_plan(settings, sources, BaseSnapshot(earlier=earlier, now=basis.now), pin)
    builder, refresh_steps = PlanBuilder(plan, plan.settings, "forget/"), list(plan.steps)
    interactions = basis.table("interactions", t.InteractionsTable)
    assert interactions
    inputs = ForgetTask.Inputs(
        interactions=interactions,
        hidden=basis.table("hidden", t.HiddenTable),
        users=basis.table("users", t.UsersTable),
    )
    filtered = builder.add(ForgetTask, "", ForgetTask.Params(user_ids=user_ids), inputs).outputs
    instead = {earlier[name]: table.path for name, table in filtered if name in earlier}
    plan.steps[: len(refresh_steps)] = [_rewired(step, instead) for step in refresh_steps]
    return builder.finish()


def _rewired(step: Step, instead: dict[TableRef, str]) -> Step:
    """Make a step read these tables of the plan in place of those of the release."""
    moved = {name: instead[table] for name, table in step.released.items() if table in instead}
    released = {name: table for name, table in step.released.items() if name not in moved}
    return step.model_copy(update={"inputs": step.inputs | moved, "released": released})
