"""Read and write the tables of catalogs, training data and models."""
