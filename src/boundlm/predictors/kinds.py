"""Moved to each kind's `section`."""

from boundlm.predictors.cache.section import encode_memory
from boundlm.predictors.network.section import encode_network

__all__ = ["encode_memory", "encode_network"]
