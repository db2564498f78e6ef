import pytest
from hypothesis import settings

from thaw import hub
from thaw_core.settings import Embed, Judge

pytest.register_assert_rewrite("engine_contract")
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def judge_folder():
    """The real default judge, fetched if this machine lacks it."""
    hub.require(Judge(), print)
    return hub.folder(Judge())


@pytest.fixture(scope="session")
def plain(judge_folder):
    from engine_contract import Plain

    return Plain(judge_folder)


@pytest.fixture(scope="session")
def small_backbone():
    """Settings for the first layer of the default text encoder."""
    hub.require(Embed(), print)
    return {"model": str(hub.folder(Embed())), "layers": 1}
