"""`similar`, `agreement` and `crowd`: their plans, and the stages that need no engine."""
