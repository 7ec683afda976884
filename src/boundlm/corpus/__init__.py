"""Files to documents to a memory-mapped token store; splits and batches."""
