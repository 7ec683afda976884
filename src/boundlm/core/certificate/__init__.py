"""Issuing a certificate about a subject, and verifying it."""
