"""Item-to-item similarity from text, and its evaluation on judgments. Only `tuning` needs torch."""
