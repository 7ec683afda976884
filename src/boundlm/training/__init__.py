"""Finding a short message that scores well. Nothing here is trusted by a certificate."""
