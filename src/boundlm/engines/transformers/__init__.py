"""The transformers engine: a Hub name, a folder, a peft adapter or a live model."""
