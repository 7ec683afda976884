"""Classifiers: a head on a network, or a few signed words of an encoder."""
