"""The memory-mapped token store and its hash; tokenizers, splits, windows and batches."""
