"""Jupyter notebooks, of which only the saved outputs are read."""
