"""Reading and writing catalogs and models, for the code that knows nothing of Delta."""
