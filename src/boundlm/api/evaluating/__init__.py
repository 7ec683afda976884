"""What `evaluate`, `compare` and `rank` share: their options, inputs and outputs."""
