"""Sweeps of runs that each answer one question."""
