"""What `validate` measured, as results.json has it, and arranged for the page."""

import math
from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct, field

# The heat map's colours span at least this ratio, so that noise does not look like a difference.
_LEAST_SPAN = 4


class Tally(Struct):
    checks: int = 0
    wrong: int = 0


class Timing(Struct):
    median_s: float


class Suspect(Struct):
    part: str
    ranks: list[int]
    name: str
    kinds: list[str]


class Host(Struct):
    name: str
    facts: dict[str, str] = field(default_factory=dict)


class Device(Struct):
    rank: int
    host: str
    model: str
    gpu: int | None = None
    bus_id: str | None = None


class Collective(Struct):
    operation: str
    dtype: str
    bytes: int
    tally: Tally
    timing: Timing | None = None
    algbw: float | None = None
    busbw: float | None = None


class Link(Struct):
    sender: int = field(name="from")
    to: int
    tally: Tally
    bandwidth: float


class Arithmetic(Struct):
    rank: int
    workload: str
    gflops: float | None = None


class Cell(NamedTuple):
    link: Link
    heat: float  # From 0 for the slowest to 1 for the fastest.
    suspected: bool


class Hardware(Struct):
    level: str
    backend: str
    suspects: list[Suspect] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hosts: list[Host] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    collectives: list[Collective] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    arithmetic: list[Arithmetic] = field(default_factory=list)

    def cautions(self) -> list[str]:
        """Its notes, after what it was if it was no real GPUs."""
        stand_ins = {"gloo": "CPUs and the network", "virtual": "virtual GPUs"}
        if self.backend not in stand_ins:
            return self.notes
        return [f"this validates {stand_ins[self.backend]}, and no real GPU", *self.notes]

    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """By operation, its busbw at each size."""
        curves = defaultdict(list)
        for each in self.collectives:
            if each.busbw is not None:
                curves[each.operation].append((each.bytes, each.busbw))
        return {operation: sorted(points) for operation, points in curves.items()}

    def heat_map(self) -> dict[tuple[int, int], Cell]:
        """By sender and receiver."""
        speeds = [link.bandwidth for link in self.links if link.bandwidth > 0] or [1]
        fastest = max(speeds)
        slowest = min(*speeds, fastest / _LEAST_SPAN)
        suspects = [set(each.ranks) for each in self.suspects if each.part == "link"]

        def cell(link: Link) -> Cell:
            heat = math.log(max(link.bandwidth, slowest) / slowest, fastest / slowest)
            return Cell(link, heat, {link.sender, link.to} in suspects)

        return {(link.sender, link.to): cell(link) for link in self.links}

    def speeds(self) -> dict[str, dict[int, float]]:
        """By dtype and rank, the GFLOP/s of its fastest product."""
        speeds: dict[str, dict[int, float]] = defaultdict(dict)
        for each in self.arithmetic:
            if each.gflops is not None:
                by_rank = speeds[each.workload.partition(" ")[0]]
                by_rank[each.rank] = max(each.gflops, by_rank.get(each.rank, 0))
        return dict(speeds)

    def charges(self, rank: int) -> list[str]:
        """What is held against the device of this rank."""
        devices = [each for each in self.suspects if each.part == "device"]
        return [kind for each in devices if each.ranks == [rank] for kind in each.kinds]
