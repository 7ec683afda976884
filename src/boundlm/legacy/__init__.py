"""Formats 1 and 2, frozen, where they differ from today's."""
