"""Open the models that a certificate pins: from the Hub, or from copies that the verifier has."""
