"""Training a network on its loss plus the price of its bits."""
