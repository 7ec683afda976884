"""Models of no bits, run by the libraries that users run them in."""
