"""The one place that decides what it means when a counter goes back.

It may begin an epoch, come from another writer, repeat a step that was skipped, resume from a checkpoint, or begin a
new training. The evidence is the counter, its total, the epoch, the loss, the clock, and keys such as `fold`.
"""
