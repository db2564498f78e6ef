"""thaw gets new items recommended before anyone has bought them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thaw_core.errors import InputError, StageError

if TYPE_CHECKING:
    from thaw.api import (
        Results,
        agreement,
        audience,
        audit,
        backtest,
        crowd,
        demo,
        doctor,
        export,
        forget,
        health,
        recommend,
        refresh,
        review,
        similar,
        stage,
        status,
    )
    from thaw.serving.loading import load

__all__ = [
    "InputError",
    "Results",
    "StageError",
    "agreement",
    "audience",
    "audit",
    "backtest",
    "crowd",
    "demo",
    "doctor",
    "export",
    "forget",
    "health",
    "load",
    "recommend",
    "refresh",
    "review",
    "similar",
    "stage",
    "status",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `thaw --help` does not wait for it."""
    if name in __all__:
        # The install for serving has only what `load` imports.
        return getattr(
            import_module("thaw.serving.loading" if name == "load" else "thaw.api"), name
        )
    raise AttributeError(f"module 'thaw' has no attribute {name!r}")
