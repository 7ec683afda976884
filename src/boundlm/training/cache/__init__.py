"""Fitting the cache and its gate."""
