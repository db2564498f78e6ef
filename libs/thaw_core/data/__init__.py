"""In-memory data: the catalog, ragged arrays and hashing."""
