"""Format 2, frozen: it opens released files, and nothing here may change its meaning."""
