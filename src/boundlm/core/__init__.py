"""Scores, losses, shares of delta, the certificate and its recomputation. NumPy only."""
