"""Features of items' text: tokens, word counts and TF-IDF."""
