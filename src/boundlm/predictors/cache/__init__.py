"""A cache of the document so far, mixed into another predictor. Users know it as memory."""
