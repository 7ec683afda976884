"""An adapter whose message is its recipe: the verifier trains it again. See docs/replay.md."""
