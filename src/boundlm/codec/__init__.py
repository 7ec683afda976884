"""Integers to bytes and back: entropy coders and the model file. See `docs/format.md`."""
