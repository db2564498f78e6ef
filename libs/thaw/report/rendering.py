"""A template of this package as a file. Whatever goes into it stays text."""

from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from thaw import notes
from thaw.display import duration
from thaw_core.files import replacing


def render(template: str, contents: dict[str, Any], path: Path) -> None:
    pages = Environment(
        loader=PackageLoader("thaw.report", "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {
        "percent": _percent,
        "count": "{:,}".format,
        "duration": duration,
        "when": notes.when,
    }
    with replacing(path) as draft:
        draft.write_text(pages.get_template(template).render(contents), encoding="utf-8")


def _percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None or pd.isna(share) else f"{100 * share:.1f}"
