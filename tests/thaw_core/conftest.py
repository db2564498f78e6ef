import pytest
import torch
from toy import toy_split


@pytest.fixture(scope="session")
def split(tmp_path_factory):
    return toy_split(tmp_path_factory.mktemp("split"))


@pytest.fixture
def one_thread():
    """The toy models are so small that threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
