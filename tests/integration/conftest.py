"""Most tests here share one Spark and one Ray, which start as a command would start them."""

from contextlib import nullcontext
from functools import partial

import pytest
from making import make_task, outputs_of

import thaw.runtime.session
from thaw.engines.executor import Executor
from thaw.pipelines.builder import PlanBuilder
from thaw.runtime.inputs import describe
from thaw.runtime.plan import Plan
from thaw.runtime.workspace import Workspace
from thaw_core.settings import Resources, Settings
from thaw_core.stages.specs.preparing import IngestTask


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """The shared engines. Their three partitions differ from a plain command's, on purpose."""
    workspace = Workspace.create(tmp_path_factory.mktemp("engines"))
    with Executor(workspace, Resources(partitions=3), 0, print) as started:
        yield started


@pytest.fixture(scope="session")
def stage(engines, tmp_path_factory):
    """A function that runs one task, and gives its output tables by name."""

    def run(kind, params, inputs, **more):
        task = make_task(tmp_path_factory.mktemp(kind.stage), kind, params, inputs, **more)
        engines.run([task], poll=lambda: None)
        return outputs_of(task)

    return run


@pytest.fixture(scope="session")
def ingest(stage, tmp_path_factory):
    def run(interactions, items, events=None, after=None, **settings):
        """Run the planner's ingest step. It adds to `after`, the outputs of an earlier run."""
        chosen = Settings(ingest=settings, events=events or {})
        files = describe(interactions, items, chosen, tmp_path_factory.mktemp("out"), bool(after))
        plan = Plan(settings=chosen, sources=files)
        PlanBuilder(plan, chosen).add_ingest()
        return stage(IngestTask, dict(plan.steps[0].to_task().params), after or {})

    return run


@pytest.fixture(scope="session")
def verb(engines):
    """A function that calls a function of the API by name, on the shared engines."""

    def call(name, *arguments, **options):
        def shared(workspace, *_):
            patch.setattr(engines, "workspace", workspace)
            return nullcontext(engines)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(thaw.runtime.session, "Executor", shared)
            return getattr(thaw, name)(*arguments, **options)

    return call


@pytest.fixture(scope="session")
def backtest(verb):
    return partial(verb, "backtest")
