"""What the user has asked to be measured."""

from dataclasses import dataclass

from abreast.runtime import registry


def is_gpu(device: str) -> bool:
    return device != "cpu" and not registry.find(device).uses_host_cores


@dataclass(frozen=True)
class Options:
    workloads: tuple[str, ...] = ()
    """Empty for all, as is `peers`."""
    peers: tuple[str, ...] = ()
    scale: float = 1.0
    rounds: int | None = None
    """None for each suite's own, as is `pause`."""
    pause: float | None = None

    def scale_on(self, device: str) -> float:
        """OpenCL on the CPU would take a minute for one product of a size that suits a GPU."""
        is_emulated = device != "cpu" and not is_gpu(device)
        return self.scale / 64 if is_emulated else self.scale

    def wants(self, workload: str) -> bool:
        return not self.workloads or workload in self.workloads

    def admits(self, peer: str) -> bool:
        return not self.peers or peer in self.peers
