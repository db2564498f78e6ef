"""`recommend`, `refresh` and `load`: lists to serve, from a model that is kept."""
