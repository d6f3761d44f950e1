"""Cases for one process, which has four virtual GPUs."""

import copy
import io
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
import torchgen
from case_tools import KIND, assert_close, assert_equal, batch, gpu, mlp, train
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, TensorDataset

from rankcheck import virtual_gpus


def outputs_and_gradients(module, shapes, device):
    module = copy.deepcopy(module).to(device, torch.float64)
    torch.manual_seed(1)
    inputs = [torch.randn(shape).double().to(device).requires_grad_() for shape in shapes]
    outputs = tree_leaves(module(*inputs))
    assert all(output.device == torch.device(device) for output in outputs)
    loss = sum((output * torch.randn(output.shape).to(device)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, [*inputs, *module.parameters()])]


def assert_as_on_cpu(module, *shapes):
    assert_close(*(outputs_and_gradients(module, shapes, device) for device in (gpu(1), "cpu")))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def case_recurrent_layers():
    for bias in (True, False):
        assert_as_on_cpu(nn.LSTM(3, 5, num_layers=2, bidirectional=True, bias=bias), (4, 2, 3))
        assert_as_on_cpu(nn.GRU(3, 5, num_layers=2, bidirectional=True, bias=bias), (4, 2, 3))
        assert_as_on_cpu(nn.LSTMCell(3, 5, bias=bias), (2, 3))
        assert_as_on_cpu(nn.GRUCell(3, 5, bias=bias), (2, 3), (2, 5))
    assert_as_on_cpu(nn.RNN(3, 5), (4, 2, 3))
    with pytest.raises(RuntimeError, match="same device"):
        nn.GRUCell(3, 5).to(gpu(1))(torch.ones(2, 3, device=gpu(1)), torch.ones(2, 5))


def case_packed_sequences_under_autocast():
    def last_state(lstm, x):
        return lstm(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 2])))[1][0]

    lstm, x = nn.LSTM(3, 5), torch.randn(4, 2, 3)
    expected = last_state(lstm, x)
    with torch.autocast(KIND):
        actual = last_state(lstm.to(gpu(1)), x.to(gpu(1)))
    actual.sum().backward()
    assert (actual.dtype, lstm.weight_hh_l0.grad.dtype) == (torch.float16, torch.float32)
    assert_close(actual.float(), expected, rtol=0, atol=4 * torch.finfo(torch.float16).eps)


def case_other_layers():
    assert_as_on_cpu(nn.Conv2d(3, 6, 3, groups=3), (2, 3, 8, 8))
    assert_as_on_cpu(nn.BatchNorm2d(3), (2, 3, 4, 4))
    assert_as_on_cpu(nn.RMSNorm(4), (2, 4))

    def ctc(x):
        targets = torch.tensor([[1, 2]], device=x.device)
        return F.ctc_loss(x.log_softmax(2), targets, torch.tensor([5]), torch.tensor([2]))

    assert_as_on_cpu(Calls(ctc), (5, 1, 3))


def case_attention():
    attend = Calls(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True))
    assert_as_on_cpu(attend, *[(2, 2, 8, 16)] * 3)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        expected = encoder.eval()(x, src_key_padding_mask=padding)
        actual = encoder.to(gpu(1))(x.to(gpu(1)), src_key_padding_mask=padding.to(gpu(1)))
    assert_close(actual, expected)


def case_optimizers():
    for optimizer in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
        for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
            expected = train(mlp(), "cpu", [0], optimizer, **options)
            assert_equal(train(mlp().to(gpu(1)), gpu(1), [0], optimizer, **options), expected)


def case_mixed_precision():
    for fused in (False, True):
        model, (x, y) = mlp().to(gpu(1)), batch(0, gpu(1))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.03, fused=fused)
        scaler = torch.amp.GradScaler(KIND, init_scale=2.0**24)
        losses = []
        for _ in range(30):
            optimizer.zero_grad()
            with torch.autocast(KIND):
                logits = model(x)
                loss = F.cross_entropy(logits, y)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        assert (logits.dtype, loss.dtype) == (torch.float16, torch.float32)
        assert losses[1] == losses[0], "the first step overflows, and is skipped"
        assert scaler.get_scale() < 2**24
        assert losses[-1] < losses[0] / 2


def case_random_streams():
    torch.manual_seed(0)
    host_state, device_state = torch.get_rng_state(), torch.get_device_module().get_rng_state(3)
    first, second = (F.dropout(torch.ones(64, device=gpu(index))) for index in (0, 3))
    assert_equal(first, second)
    assert_equal(torch.get_rng_state(), host_state)
    torch.get_device_module().set_rng_state(device_state, 3)
    assert_equal(F.dropout(torch.ones(64, device=gpu(3))), second)


def case_save_and_load():
    file = io.BytesIO()
    torch.save(copy.deepcopy(mlp().to(gpu(2))).state_dict(), file)
    for asked, expected in ((None, gpu(2)), (gpu(1), gpu(1)), ("cpu", torch.device("cpu"))):
        file.seek(0)
        state = torch.load(file, map_location=asked)
        assert state["0.weight"].device == expected
        assert_equal(state, mlp().state_dict())


def case_pinned_batches():
    [(x, _)] = DataLoader(TensorDataset(*batch(0)), batch_size=16, pin_memory=True, num_workers=1)
    assert x.is_pinned()
    assert_equal(x.to(gpu(1), non_blocking=True), batch(0)[0])


def case_data_parallel():
    weights = train(nn.DataParallel(mlp().to(gpu(0))), gpu(0), [0])
    assert_close(weights, train(mlp(), "cpu", [0]))
    on_first = torch.ones(8, device=gpu(0))
    with pytest.raises(RuntimeError, match="same device"):
        nn.DataParallel(Calls(lambda x: x + on_first))(batch(0)[0])


def poser_case_memory_queries():
    module = torch.get_device_module()
    kept = torch.ones(100, device=gpu(1)).neg()
    assert (module.memory_allocated(1), module.max_memory_allocated(gpu(1))) == (400, 800)
    assert module.memory_allocated() == 0
    free, total = module.mem_get_info(1)
    assert (total - free, total) == (kept.nbytes, module.get_device_properties(1).total_memory)
    module.reset_peak_memory_stats(1)
    assert module.max_memory_reserved(1) == 400


def case_streams_and_events():
    module = torch.get_device_module()
    start, end = module.Event(enable_timing=True), module.Event(enable_timing=True)
    stream = module.Stream(gpu(2), priority=-1)
    with module.stream(stream):
        start.record()
        x = torch.ones(2, device=KIND)
        x.record_stream(stream)
        end.record()
    module.current_stream().wait_stream(stream)
    module.synchronize()
    assert (x.device, module.current_device()) == (gpu(2), 0)
    assert module.Stream.priority_range()[1] <= stream.priority == -1
    assert start.elapsed_time(end) > 0


def case_compiled_model_runs_eagerly():
    assert_equal(train(torch.compile(mlp().to(gpu(1))), gpu(1), [0]), train(mlp(), "cpu", [0]))


def case_whole_graphs_run_eagerly_too():
    expected = train(mlp(), "cpu", [0])
    wrapped = torch.compile(mlp().to(gpu(1)), fullgraph=True, mode="reduce-overhead")
    assert "_orig_mod.0.weight" in wrapped.state_dict()
    assert_equal(train(wrapped, gpu(1), [0]), expected)
    in_place = mlp().to(gpu(1))
    in_place.compile(fullgraph=True)
    assert_equal(train(in_place, gpu(1), [0]), expected)
    negate = torch.compile(fullgraph=True)(lambda x: -x)
    assert negate(torch.ones(1, device=gpu(1))).item() == -1


def case_conditional_graph():
    x = torch.ones(2, device=gpu(1), requires_grad=True)
    torch.cond(x.sum() > 0, lambda x: x * 3, lambda x: x * 5, (x,)).sum().backward()
    assert x.grad.tolist() == [3, 3]


def case_flex_attention():
    def flexible(query, key, value, bias):
        def add_bias(score, _batch, _head, row, column):
            return score + torch.tanh(bias[row, column])

        causal = create_block_mask(lambda _b, _h, row, column: row >= column, 1, 1, 8, 8, gpu(1))
        return torch.compile(flex_attention)(query, key, value, add_bias, causal)

    def plain(query, key, value, bias):
        mask = bias.tanh() + torch.full_like(bias, -torch.inf).triu(1)
        return F.scaled_dot_product_attention(query, key, value, mask)

    shapes = [*[(1, 2, 8, 16)] * 3, (8, 8)]
    assert_close(
        outputs_and_gradients(Calls(flexible), shapes, gpu(1)),
        outputs_and_gradients(Calls(plain), shapes, "cpu"),
    )


def case_host_scalars_are_refused_where_torch_generates_a_check():
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    refused, checked = set(), set()
    for entry in re.split(r"^- func: ", table.read_text(), flags=re.MULTILINE)[1:]:
        binary = re.match(r"(\w+)\.?(\w*)\(Tensor(\(a!\))? \w+, Tensor\?? \w+(=None.*)?\)", entry)
        if not binary or not re.search(r"tags:.*pointwise", entry):
            continue
        if not re.search(r"structured_delegate|^    [\w, ]*\bCUDA\b.*:", entry, re.MULTILINE):
            continue  # It is made of other operators.
        operator = getattr(getattr(torch.ops.aten, binary[1]), binary[2] or "default")
        if "device_check: NoCheck" not in entry:
            checked.add(operator)
        try:
            operator(torch.ones(2, device=gpu(1)), torch.ones(()))
        except RuntimeError as error:
            if "same device" in str(error):
                refused.add(operator)
    assert torch.ops.aten.clamp.Tensor in checked
    assert refused == checked


def case_unsupported_operator_is_named():
    heard = []
    virtual_gpus.set_unsupported_handler(heard.append)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=gpu(0)) + torch.ones(2)
    assert heard == []
    with pytest.raises(NotImplementedError, match="aten::_fused_dropout") as error:
        torch._fused_dropout(torch.ones(2, device=gpu(0)), 0.5)
    assert heard == [str(error.value)]


def case_device_count():
    assert torch.get_device_module().device_count() == torch.accelerator.device_count() == 4
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device=gpu(4))
    with pytest.raises(ValueError, match=r"1 to (16|64)"):
        virtual_gpus.set_device_count(0)


def case_everyday_calls():
    assert torch.cuda.is_available()
    assert torch.cuda.is_bf16_supported()
    assert torch.distributed.is_nccl_available()
    assert torch.cuda.nccl.version() >= (2, 10)
    assert torch.cuda.get_device_name(3) == "Virtual GPU"
    with torch.cuda.device(3), torch.cuda.nvtx.range("step"):
        x = torch.ones(2).cuda()
    assert (x.is_cuda, x.device) == (True, torch.device("cuda:3"))
    assert len(torch.cuda.get_rng_state_all()) == 4
    assert "Allocated memory" in torch.cuda.memory_summary(3)
    torch.cuda.empty_cache()


def case_legacy_tensor_types():
    x = torch.cuda.FloatTensor([1, 2])
    assert (x.device, x.tolist()) == (gpu(0), [1, 2])
    assert isinstance(x, torch.cuda.FloatTensor)
    assert not isinstance(x.cpu(), torch.cuda.FloatTensor)
    assert torch.ones(1).type(torch.cuda.LongTensor).type() == "torch.cuda.LongTensor"


def poser_case_unsupported_features_are_named():
    heard = []
    virtual_gpus.set_unsupported_handler(heard.append)
    for name in ("CUDAGraph", "utilization"):
        with pytest.raises(NotImplementedError, match=name):
            getattr(torch.cuda, name)()
        assert name in heard.pop()
    torch.set_default_tensor_type(torch.DoubleTensor)
    assert torch.ones(1).dtype == torch.float64
    for kind in (torch.cuda.FloatTensor, "torch.cuda.FloatTensor"):
        with pytest.raises(NotImplementedError, match="set_default_tensor_type"):
            torch.set_default_tensor_type(kind)


def poser_case_profiler_sees_the_host():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(2, device=gpu(0)).neg()
    assert "aten::neg" in profile.key_averages().table(sort_by="cuda_time_total")
