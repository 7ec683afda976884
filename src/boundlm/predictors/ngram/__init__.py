"""N-gram tables, and experts made of them."""
