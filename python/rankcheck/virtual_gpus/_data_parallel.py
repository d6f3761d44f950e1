"""The three copies under `nn.DataParallel`, which torch has only for real CUDA devices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._runtime import index_of


def install() -> None:
    def place(index: int | None) -> torch.device:
        return torch.device("cpu") if index == -1 else torch.device("cuda", index_of(index))

    def scatter(
        tensor: Tensor,
        devices: Sequence[int],
        sizes: Sequence[int] | None,
        dim: int,
        _streams: object,
    ) -> list[Tensor]:
        chunks = torch.split(tensor, list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
        # A small batch makes fewer chunks than there are devices.
        return [chunk.to(place(index)) for chunk, index in zip(chunks, devices, strict=False)]

    def gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
        return torch.cat([tensor.to(place(destination)) for tensor in tensors], dim)

    def broadcast(
        tensors: Sequence[Tensor], devices: Sequence[int], _buffer_bytes: int
    ) -> list[list[Tensor]]:
        source = place(devices[0])
        if any(tensor.device != source for tensor in tensors):
            raise RuntimeError(f"All tensors must be on devices[0]: {source.index}")
        return [[tensor.to(place(index)) for tensor in tensors] for index in devices]

    vars(torch._C).update(_scatter=scatter, _gather=gather, _broadcast_coalesced=broadcast)
    # Without NCCL, the replicas' gradients are summed by copying them.
    vars(torch.cuda.nccl).update(is_available=lambda tensors: False)
