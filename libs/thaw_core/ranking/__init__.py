"""From scores to lists: exact top-K, and the exposure of cold items."""
