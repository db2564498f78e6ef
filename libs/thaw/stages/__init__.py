"""The stages that need no engine. They run in the command's own process."""
