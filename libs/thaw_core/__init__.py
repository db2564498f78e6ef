"""What thaw computes, with no engine: settings, tables, models, judges, top-K and metrics."""
