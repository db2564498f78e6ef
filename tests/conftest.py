"""Fixtures for every tier. tests/gpu runs without `thaw` or hypothesis, so neither is required."""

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


@pytest.fixture(scope="session")
def download_model():
    """A function that gives a pretrained model's folder. tests/unit may not use it."""
    from thaw.runtime import hub

    def download(model):
        hub.require(model, print)
        return hub.folder(model)

    return download


@pytest.fixture(scope="session")
def judge_folder(download_model):
    """The real default judge, fetched if this machine lacks it."""
    return download_model(Judge())


@pytest.fixture(scope="session")
def plain(judge_folder):
    from engine_contract import Plain

    return Plain(judge_folder)


@pytest.fixture(scope="session")
def small_backbone(download_model):
    """Settings for the first layer of the default text encoder."""
    return {"model": str(download_model(Embed())), "layers": 1}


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
