"""Hypotheses: n-gram tables, networks, and the ladder that mixes them."""
