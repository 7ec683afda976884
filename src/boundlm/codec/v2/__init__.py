"""Format 2, which boundlm writes."""
