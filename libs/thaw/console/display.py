"""Show progress on standard error: a bar on a terminal, and otherwise a line every 30 seconds."""

from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from thaw_core.stages import progress

_LOG_EVERY_SECONDS = 30


def duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass
class _StepBar:
    bar: TaskID
    logged: float
    origin: tuple[float, progress.Progress] | None = None
    last: tuple[float, progress.Progress] | None = None

    def seconds_left(self, now: float, latest: progress.Progress) -> float | None:
        """Estimate the time left, or return None if nothing has advanced yet.

        The rate is measured from the first report with this total. That leaves out loading, and
        the work that a resumed step had already done.
        """
        if self.origin is None or self.origin[1].total != latest.total:
            self.origin = now, latest
        if self.last is None or self.last[1] != latest:
            self.last = now, latest
        (began, first), (changed, _) = self.origin, self.last
        if latest.done <= first.done:
            return None
        pace = (changed - began) / (latest.done - first.done)
        return max(0, pace * (latest.total - latest.done) - (now - changed))


class Display:
    """Shows the progress of the steps that are running. With `quiet` it shows nothing."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False)
        self._steps: dict[str, _StepBar] = {}
        self.bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[state]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        )

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def say(self, text: str, style: str | None = None) -> None:
        """Print a line of text."""
        self.console.print(text, style=style, soft_wrap=True)

    def skipped(self, label: str) -> None:
        """Say that a step is up to date."""
        self.say(f"{label}: up to date, skipped", "dim")

    def begin(self, label: str) -> None:
        """Start the bar of a step."""
        self._steps[label] = _StepBar(self.bars.add_task(label, total=None, state=""), monotonic())

    def update(self, label: str, latest: progress.Progress | None) -> None:
        """Show a step's progress and its estimated time left."""
        step, now, state = self._steps[label], monotonic(), latest.detail if latest else ""
        if latest and latest.total:
            state = f"{latest.done / latest.total:.0%} {state}".strip()
            if (left := step.seconds_left(now, latest)) is not None:
                state += f", {duration(left)} left"
            self.bars.update(step.bar, total=latest.total, completed=latest.done)
        self.bars.update(step.bar, state=state)
        if self.bars.disable and now - step.logged > _LOG_EVERY_SECONDS:
            step.logged = now
            self.say(f"{label}: {state or 'running'}")

    def finish(self, label: str, seconds: float, notes: Iterable[str]) -> None:
        """Replace a step's bar with its duration and notes."""
        self.bars.remove_task(self._steps.pop(label).bar)
        self.say(f"{label}: done in {duration(seconds)}")
        for note in notes:
            self.say(f"  {note}", "cyan")
