"""Users' files to a token store. `verify` trusts it only where it is given raw files."""
