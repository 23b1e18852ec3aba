"""A thin module for each command. Heavy imports stay inside the commands."""
