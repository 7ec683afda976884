"""Scoring a decoded model, the certificate, and its verification."""
