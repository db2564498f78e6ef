"""One Spark and one Ray, started as the command starts them, serve most tests here."""

from contextlib import nullcontext

import pytest
from making import make_task, outputs_of

import thaw.api
from thaw.engines.local import LocalEngines
from thaw.workspace import Workspace
from thaw_core.settings import Ingest, Resources
from thaw_core.sources import describe


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """With three partitions, so that a comparison with a plain command also varies those."""
    workspace = Workspace.create(tmp_path_factory.mktemp("engines"))
    with LocalEngines(workspace, Resources(partitions=3), 0, print) as started:
        yield started


@pytest.fixture(scope="session")
def stage(engines, tmp_path_factory):
    """Runs one stage, and gives its outputs."""

    def run(name, params, inputs, outputs, **more):
        task = make_task(tmp_path_factory.mktemp(name), name, params, inputs, outputs, **more)
        engines.run([task], tick=lambda: None)
        return outputs_of(task)

    return run


@pytest.fixture(scope="session")
def ingest(stage):
    def run(interactions, items, **settings):
        chosen = Ingest(**settings)
        files = {"interactions": interactions, "items": items}
        params = {
            kind: describe(kind, path, chosen.columns).model_dump() for kind, path in files.items()
        }
        return stage(
            "ingest", params | {"ingest": settings}, {}, "interactions items rejected profile"
        )

    return run


@pytest.fixture(scope="session")
def backtest(engines):
    """`thaw.backtest`, on the engines that are already up."""

    def run(interactions, items, out, **options):
        def shared(workspace, *_):
            engines.workspace = workspace
            return nullcontext(engines)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(thaw.api, "LocalEngines", shared)
            return thaw.backtest(interactions, items, out, **options)

    return run
