"""These tests need no engine and no download. Without a GPU they run on a fake one."""

import socket

import pytest
import torch
from fake_cuda import fake_cuda


@pytest.fixture
def cuda():
    """The device's name, as Ray Train gives it."""
    if torch.cuda.is_available():
        yield "cuda:0"
    else:
        with fake_cuda():
            yield "cuda:0"


@pytest.fixture(autouse=True)
def offline(monkeypatch, one_thread):
    def refuse(*_, **__):
        pytest.fail("The network was used.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def pytest_terminal_summary(terminalreporter):
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else "a fake device"
    terminalreporter.write_line(f"CUDA in tests/gpu: {name}")
