"""Checkpoints in (`compress`) and out (`export`)."""
