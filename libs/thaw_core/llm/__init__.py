"""Ask a language model which of two items a user would prefer."""
