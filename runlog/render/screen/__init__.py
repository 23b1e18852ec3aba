"""The interactive screen of `watch`. Each page is laid out as lines, and `app` shows them with Textual."""
