"""Item-to-item lists from text alone, and how people judge them. Nothing here needs torch."""
