from graphs import files, walk

__all__ = ["files", "walk"]
