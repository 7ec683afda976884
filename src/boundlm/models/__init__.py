"""Hypotheses: phrase tables, networks, and the ladder that mixes them."""
