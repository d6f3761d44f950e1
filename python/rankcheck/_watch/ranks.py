"""A process becomes a rank when it joins a process group or, without one, when it trains."""

import faulthandler
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from rankcheck._probe.digests import collectives, operators, stacks, trace
from rankcheck._probe.idleness import stays_idle_for
from rankcheck._probe.patching import wrap
from rankcheck._watch import launchers, trials
from rankcheck.virtual_gpus import _stand_ins

_POLL_PERIOD_S = 0.1
_QUIET_POLLS = 3


def _become_rank(rank: int, size: int, *, connecting: bool) -> None:
    process = trace.process
    is_new = process.rank is None
    if not is_new and (process.rank, process.size) != (rank, size):
        # It trained alone before, as a learning-rate finder does. That was another run.
        trace.record("finish")
        process.descriptor = None
    process.rank, process.size = rank, size
    trace.record("rank", rank=rank, size=size, connecting=connecting)
    if is_new:
        trace.pass_on(nested=True)
        if not faulthandler.is_enabled() and sys.__stderr__ is not None:
            faulthandler.enable(sys.__stderr__)
        threading.Thread(target=_report_stalls, name="rankcheck", daemon=True).start()


def begin_training() -> None:
    if trace.process.size == 1:
        on_real_gpu = trace.settings["backend"] != "virtual" and torch.cuda._initialized
        trials.training_alone(has_one_gpu=on_real_gpu and torch.cuda.device_count() == 1)
    if trace.process.rank is not None:
        return
    if trace.settings["nested"]:  # Its RANK is its parent's.
        _become_rank(0, 1, connecting=False)
    else:
        _become_rank(trace.variable("RANK", 0), trace.variable("WORLD_SIZE", 1), connecting=False)


def _position() -> tuple[int, int] | None:
    """Not the frame itself, which would keep the script's tensors alive."""
    frame = stacks.main_frame()
    return None if frame is None else (id(frame), frame.f_lasti)


def _report_stalls() -> None:
    """Says where the main thread is while it records nothing, and whether it waits for others."""
    process = trace.process
    events, quiet_polls = process.events, 0
    position: object = None
    reported: object = None
    while not process.closed:
        is_idle = stays_idle_for(_POLL_PERIOD_S)
        previous, position = position, _position()
        if process.events != events:
            if reported is not None:  # The last report may have crossed that event.
                trace.record("resumed")
            events, quiet_polls, reported = process.events, 0, None
            continue
        quiet_polls += 1
        if quiet_polls >= _QUIET_POLLS:
            stack = stacks.describe(stacks.outwards(stacks.main_frame()))
            # NCCL's calls return at once. The host then spins wherever it next needs a result.
            calls = _stand_ins.blocking_calls(threading.main_thread())
            waits = stack["communicating"] or calls is not None
            is_blocked = process.on_real_gpu or (is_idle and waits)
            report = {
                "waiting": bool(position == previous and is_blocked),
                "may_be_busy": process.on_real_gpu,
                **stack,
            }
            if report != reported:
                trace.record("stall", **report)
                events, reported = events + 1, report


def _rank_and_size(arguments: dict[str, Any]) -> tuple[int, int]:
    """From where `init_process_group` takes them."""
    query = parse_qs(urlparse(arguments.get("init_method") or "").query)

    def value(name: str) -> int:
        given = arguments.get(name)
        if isinstance(given, int) and given >= 0:
            return given
        return int(query[name][0]) if name in query else trace.variable(name.upper(), -1)

    return value("rank"), value("world_size")


def install() -> None:
    signature = inspect.signature(dist.init_process_group)

    @wrap(distributed_c10d, "init_process_group", dist, dist.device_mesh)
    def connect(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        rank, size = _rank_and_size(signature.bind(*args, **kwargs).arguments)
        given = trace.settings["variables"]
        if given and (trace.settings["nested"] or 0 < size != int(given["WORLD_SIZE"])):
            launchers.leave_if_surplus()
        is_known = 0 <= rank < size
        if is_known:
            _become_rank(rank, size, connecting=True)
        collectives.start()
        original(*args, **kwargs)
        if not is_known:
            _become_rank(dist.get_rank(), dist.get_world_size(), connecting=True)
        # The recorders of `compare` have no use for it.
        operators.follow_lineage(is_wanted=not trace.settings["compare"])
        trace.record("connected")

    @wrap(torch.nn.DataParallel, "__init__")
    def replicate(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
        launchers.drop_launcher()
        original(self, *args, **kwargs)
        trace.record("data-parallel", devices=len(self.device_ids))
