"""A table's rows as documents."""
