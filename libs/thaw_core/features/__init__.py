"""Features of items' text."""
