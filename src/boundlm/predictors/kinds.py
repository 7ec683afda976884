"""Moved."""

from boundlm.predictors.network.section import encode_network

__all__ = ["encode_network"]
