"""Tune a text encoder on the catalog itself: CT and VarCT (Yu, Ma and Deoras, 2022)."""
