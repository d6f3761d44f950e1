"""The inputs that a rank has recorded, by site and in order, for another run to read."""

import ctypes
import functools
import hashlib
import io
import json
import pickle
from collections import defaultdict
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Value = Any  # A tensor, a list of samples, or a number.


def _rebuild(data: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    if not data:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


class _Pickler(pickle.Pickler):
    """A sample is often a view of the whole data set, all of which torch would pickle."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.layout != torch.strided:
            return NotImplemented
        host = value.detach().cpu().resolve_conj().contiguous()
        data = ctypes.string_at(host.data_ptr(), host.nbytes)
        return _rebuild, (data, host.dtype, tuple(host.shape))


def _serialize(value: Value) -> bytes:
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.fast = True  # Equal values then give equal bytes, whichever objects they share.
    pickler.dump(value)
    return stream.getvalue()


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())


def digest_of(value: Value) -> int:
    return _digest(_serialize(value))


def shape_of(value: Value) -> list[int]:
    if isinstance(value, Tensor):
        return list(value.shape)
    return [len(value)] if isinstance(value, list) else []


@dataclass(frozen=True)
class Entry:
    digest: int
    shape: list[int]
    offset: int  # In the rank's file, as is the next.
    size: int


class Writer:
    def __init__(self) -> None:
        self._sites: defaultdict[str, list[Entry]] = defaultdict(list)
        self._data = io.BytesIO()  # Until the process knows its rank.
        self._size = 0

    def add(self, site: str, value: Value) -> None:
        data = _serialize(value)
        self._sites[site].append(Entry(_digest(data), shape_of(value), self._size, len(data)))
        self._data.write(data)
        self._size += len(data)

    def flush(self, folder: Path, rank: int) -> None:
        with (folder / f"inputs-{rank}.bin").open("ab") as file:
            file.write(self._data.getbuffer())
        self._data = io.BytesIO()

    def close(self, folder: Path, rank: int, windows: list[int]) -> None:
        self.flush(folder, rank)
        sites = {site: [astuple(each) for each in entries] for site, entries in self._sites.items()}
        index = {"sites": sites, "windows": windows}
        (folder / f"inputs-{rank}.json").write_text(json.dumps(index))


class Recorded:
    """One rank's."""

    def __init__(self, index: Path) -> None:
        read = json.loads(index.read_text())
        self.windows: list[int] = read["windows"] or [1]  # The backward passes of each step.
        self.sites = {site: [Entry(*each) for each in all] for site, all in read["sites"].items()}
        self._file = index.with_suffix(".bin")

    def entry(self, site: str, number: int) -> Entry | None:
        entries = self.sites.get(site, [])
        return entries[number] if number < len(entries) else None

    def load(self, entry: Entry) -> Value:
        with self._file.open("rb") as file:
            file.seek(entry.offset)
            return pickle.loads(file.read(entry.size))

    def varies(self, site: str) -> bool:
        """A table of constants does not, even if each rank has its own part of it."""
        return len({entry.digest for entry in self.sites.get(site, [])}) > 1


@functools.cache
def read_run(folder: Path) -> list[Recorded]:
    """By rank."""
    count = len(list(folder.glob("inputs-*.json")))
    return [Recorded(folder / f"inputs-{rank}.json") for rank in range(count)]
