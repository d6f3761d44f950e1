"""Cases for one process that forks, as a `DataLoader` does for its workers."""

import multiprocessing

import pytest
import torch
from case_tools import KIND, assert_equal, batch, gpu
from torch.utils.data import DataLoader, TensorDataset

from rankcheck import virtual_gpus


def status_in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def use_gpu():
    assert torch.ones(1).to(gpu(1)).item() == 1


def case_fork_may_use_gpus_until_its_parent_has():
    torch.manual_seed(0)
    assert torch.cuda.device_count() == 4
    assert status_in_fork(use_gpu) == 0
    torch.get_device_module().set_device(1)
    assert status_in_fork(use_gpu) == 1


def poser_case_fork_that_counts_its_gpus_starts_afresh():
    use_gpu()
    assert status_in_fork(lambda: (virtual_gpus.set_device_count(2), use_gpu())) == 0


def case_asking_for_gpus_spoils_forks():
    assert torch.cuda.is_available()
    assert not torch.cuda.is_initialized()
    assert status_in_fork(use_gpu) == 1


def case_forked_workers_have_only_the_host():
    x, y = batch(0, gpu(1))
    options = {"batch_size": 16, "num_workers": 1, "multiprocessing_context": "fork"}
    with pytest.raises(RuntimeError, match=r"forked subprocess|initialization error"):
        list(DataLoader(TensorDataset(x, y), **options))
    with pytest.raises(RuntimeError, match="forked subprocess"):
        list(DataLoader([x.cpu()], collate_fn=lambda rows: rows[0].to(KIND).cpu(), **options))
    [(on_host, _)] = DataLoader(TensorDataset(x.cpu(), y.cpu()), **options)
    assert_equal(on_host, x)
