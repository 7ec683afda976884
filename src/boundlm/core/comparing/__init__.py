"""Several models on the same documents: scoring them in one unit, and what that proves."""
