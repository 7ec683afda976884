"""Text and conversations as token ids."""
