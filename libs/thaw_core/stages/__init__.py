"""The stages, declared with no engine in sight, and what their drivers share."""
