"""Bytes to records: a module for each format."""
