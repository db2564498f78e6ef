"""One Spark and one Ray, started as the command starts them, serve most tests here."""

from contextlib import nullcontext
from functools import partial

import pytest
from making import make_task, outputs_of

import thaw.runtime.session
from thaw.engines.pair import Executor
from thaw.runtime.inputs import describe
from thaw.runtime.workspace import Workspace
from thaw_core.settings import Resources, Settings
from thaw_core.stages.specs.preparing import IngestTask


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """With three partitions, so that a comparison with a plain command also varies those."""
    workspace = Workspace.create(tmp_path_factory.mktemp("engines"))
    with Executor(workspace, Resources(partitions=3), 0, print) as started:
        yield started


@pytest.fixture(scope="session")
def stage(engines, tmp_path_factory):
    """Runs one stage, and gives its outputs."""

    def run(kind, params, inputs, **more):
        task = make_task(tmp_path_factory.mktemp(kind.stage), kind, params, inputs, **more)
        engines.run([task], tick=lambda: None)
        return outputs_of(task)

    return run


@pytest.fixture(scope="session")
def ingest(stage, tmp_path_factory):
    def run(interactions, items, events=None, after=None, **settings):
        """With the outputs of an earlier run as `after`, it is a refresh."""
        chosen = Settings(ingest=settings, events=events or {})
        files = describe(interactions, items, chosen, tmp_path_factory.mktemp("out"), bool(after))
        params = files | {"ingest": chosen.ingest, "events": chosen.events}
        return stage(IngestTask, params, after or {})

    return run


@pytest.fixture(scope="session")
def verb(engines):
    """Calls one of thaw's verbs, on the engines that are already up."""

    def call(name, *arguments, **options):
        def shared(workspace, *_):
            engines.workspace = workspace
            return nullcontext(engines)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(thaw.runtime.session, "Executor", shared)
            return getattr(thaw, name)(*arguments, **options)

    return call


@pytest.fixture(scope="session")
def backtest(verb):
    return partial(verb, "backtest")
