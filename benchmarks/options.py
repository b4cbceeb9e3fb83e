"""What the user has asked to be measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    workloads: tuple[str, ...] = ()
    """Empty for all, as is `peers`."""
    peers: tuple[str, ...] = ()
    scale: float = 1.0
    rounds: int | None = None
    """None for each suite's own, as is `pause`."""
    pause: float | None = None

    def wants(self, workload: str) -> bool:
        return not self.workloads or workload in self.workloads

    def admits(self, peer: str) -> bool:
        return not self.peers or peer in self.peers
