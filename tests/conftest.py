"""tests/gpu runs where neither `thaw` nor hypothesis is installed, so this needs neither."""

from contextlib import suppress

import pytest

from thaw_core.settings import Embed, Judge

pytest.register_assert_rewrite("engine_contract")
with suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, max_examples=60, deadline=None, database=None
    )
    settings.load_profile("seeded")


def fetch(model):
    from thaw.runtime import hub

    hub.require(model, print)
    return hub.folder(model)


@pytest.fixture(scope="session")
def judge_folder():
    """The real default judge, fetched if this machine lacks it."""
    return fetch(Judge())


@pytest.fixture(scope="session")
def plain(judge_folder):
    from engine_contract import Plain

    return Plain(judge_folder)


@pytest.fixture(scope="session")
def small_backbone():
    """Settings for the first layer of the default text encoder."""
    return {"model": str(fetch(Embed())), "layers": 1}


@pytest.fixture(scope="session")
def split(tmp_path_factory):
    from toy import toy_split

    return toy_split(tmp_path_factory.mktemp("split"))


@pytest.fixture
def one_thread():
    """The toy models are so small that threads only wait for each other."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
