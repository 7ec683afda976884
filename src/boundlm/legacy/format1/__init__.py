"""Format 1, frozen: it decodes released files, and nothing here may change its meaning."""
