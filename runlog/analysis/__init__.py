"""What the library offers: load, validate, summarize, compare and export."""
