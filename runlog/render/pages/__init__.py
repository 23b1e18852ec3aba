"""Reports as HTML pages and as pictures."""
