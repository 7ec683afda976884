"""Users' files to a token store. It lies outside the trusted path."""
