"""Report: one self-contained page, and the `sweep` table behind its ablation plots."""

from thaw.report.page import run

__all__ = ["run"]
