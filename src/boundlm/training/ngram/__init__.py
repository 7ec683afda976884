"""Fitting n-gram tables and experts."""
