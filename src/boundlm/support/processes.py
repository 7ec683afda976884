"""One process among several that share a job. Alone, every exchange is a no-op."""


class Processes:
    rank, count = 0, 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files."""
        return self.rank == 0

    def gather(self, content: bytes) -> list[bytes]:
        """Every process's bytes, by rank."""
        return [content]

    def from_leader(self, content: bytes) -> bytes:
        return self.gather(content if self.leads else b"")[0]

    def agree(self, answer: bool) -> bool:
        """The leader's answer."""
        return self.from_leader(bytes([answer])) == b"\1"

    def meet(self) -> None:
        """Wait for all, so that none is still looking at a folder when the leader changes it."""
        self.gather(b"")
