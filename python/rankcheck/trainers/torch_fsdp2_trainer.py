"""PyTorch's fully_shard, with sharded checkpoints from torch.distributed.checkpoint."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from rankcheck.trainer import Session, Supports
from rankcheck.trainers import common
from rankcheck.trainers.loop import FEATURES, Loop, staging_path

SUPPORTS = Supports(
    precisions=["fp32", "fp16", "bf16", "fp16-weights", "bf16-weights"],
    features=[*FEATURES, "sharding", "hybrid-sharding", "background-checkpoints"],
    gpu_features=["batch-norm"],
)


class RenamingWriter(FileSystemWriter):
    """Gives the folder its name last. One rank calls `finish`, once all have written."""

    def __init__(self, path: Path) -> None:
        super().__init__(staging_path(path))
        self.final_path = path

    def finish(self, *args: Any, **kwargs: Any) -> None:
        super().finish(*args, **kwargs)
        staging_path(self.final_path).rename(self.final_path)


class FsdpLoop(Loop):
    def __init__(self, session: Session, model: Any) -> None:
        super().__init__(session, model)
        in_background = self.job.checkpoint and self.job.checkpoint.background
        # The writer's thread needs a group of its own, for tensors on the CPU.
        self.background_group: Any = dist.new_group(backend="gloo") if in_background else None
        self.saving: Any = None

    def run(self) -> None:
        super().run()
        self.finish_saving()

    def accumulating(self, *, is_last: bool) -> AbstractContextManager[object]:
        self.model.set_requires_gradient_sync(is_last)
        return nullcontext()

    def validate(self) -> None:
        super().validate()
        self.model.reshard()  # Only a backward pass would do so for the root.

    def state(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "progress": self.progress()}

    def save(self, name: str) -> Path:
        path = self.session.checkpoint_folder / name
        state, writer = self.state(), RenamingWriter(path)
        if group := self.background_group:
            self.finish_saving()
            self.saving = async_save(state, storage_writer=writer, process_group=group)
        else:
            save(state, storage_writer=writer)
        return path

    def finish_saving(self) -> None:
        if self.saving:
            self.saving.result()

    def load(self, path: Path) -> None:
        state = self.state()
        # That made state for every parameter, but one that has had no gradient has none saved.
        saved = FileSystemReader(path).read_metadata().state_dict_metadata
        by_name = state["optimizer"].get("state", {})
        for name, entries in by_name.items():
            by_name[name] = {
                key: value
                for key, value in entries.items()
                if f"optimizer.state.{name}.{key}" in saved
            }
        load(state, checkpoint_id=path)
        set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        self.restore(state["progress"])


def make_mesh(session: Session) -> DeviceMesh:
    """FSDP shards over all ranks, unless the job asks for smaller groups."""
    job = session.job
    size = job.shard_group_size if job.sharding else job.processes
    if size == job.processes:
        return init_device_mesh(session.device.type, (size,))
    shape = (job.processes // size, size)
    return init_device_mesh(session.device.type, shape, mesh_dim_names=("replicate", "shard"))


def train(session: Session) -> None:
    job = session.job
    model = common.with_global_statistics(session)
    weights = {"fp16-weights": torch.float16, "bf16-weights": torch.bfloat16}.get(job.precision)
    options: dict[str, Any] = {
        "mesh": make_mesh(session),
        "mp_policy": MixedPrecisionPolicy(param_dtype=weights, reduce_dtype=torch.float32),
    }
    # The tied weight, and the layers that a rank may not run, stay with the root.
    for name in ("hidden",) if job.model.architecture == "mlp" else ("attention", "feed_forward"):
        fully_shard(getattr(model, name), **options)
    fully_shard(model, **options)
    common.allow_rare_branch(job, model)
    FsdpLoop(session, model).run()
