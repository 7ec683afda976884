"""Errors, atomic files, records, processes and progress."""
