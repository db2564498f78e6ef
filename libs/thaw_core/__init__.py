"""What thaw computes, with no engine: settings, tables, models, judges, top-K and metrics."""

from thaw_core import logs

logs.silence_by_default()
