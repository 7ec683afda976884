"""Whole jobs, composed from the layers under it."""
