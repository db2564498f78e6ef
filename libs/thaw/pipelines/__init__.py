"""The stage graph of each command."""
