"""The version of what thaw stores."""

FORMAT = 4
"""The version of the folders, tables and models that thaw writes. It reads earlier ones too."""
