"""What a model file can describe. Each kind has its model and its section of the file."""
