"""Jupyter notebooks, of which only the saved outputs are read."""

Piece = tuple[int, str]  # a line of the file, and text that stands on it
