"""What a training loop imports: the step logger and the trackers."""
