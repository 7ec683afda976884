"""From scores to the lines of a certificate. NumPy only; `docs/theory.md` has the proofs."""
