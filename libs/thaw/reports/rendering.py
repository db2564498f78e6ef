"""A template of this package as a file. Whatever goes into it stays text."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from thaw.console import profiles
from thaw.console.display import duration
from thaw_core.io.storage import StoredPath


def render(template: str, contents: dict[str, Any], path: StoredPath) -> None:
    pages = Environment(
        loader=PackageLoader("thaw.reports", "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {
        "percent": _percent,
        "count": "{:,}".format,
        "duration": duration,
        "when": profiles.when,
    }
    path.write(pages.get_template(template).render(contents))


def _percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None or pd.isna(share) else f"{100 * share:.1f}"
