"""Scores, losses, shares of delta, the certificate and its recomputation. No torch, no Numba."""
