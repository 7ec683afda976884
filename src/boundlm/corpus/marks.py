"""What a store says of each token, in one byte."""

GIVEN = 0
SCORED = 1
RESTART = 2
"""Given, and the first of a new context: a network reads nothing before it, no opening either."""
