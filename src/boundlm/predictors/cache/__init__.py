"""A cache of what the document has shown so far, mixed into another predictor."""
