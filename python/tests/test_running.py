"""Threads, processes and memory."""

import mmap
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import packrnn
import pytest
import torch
from packrnn import _native
from support import Layer, assert_close, loss, ours, run_python
from torch import Tensor, distributed, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.dlpack import to_dlpack

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs fork or /proc")


def large() -> tuple[Layer, Tensor]:
    """Enough work for several threads."""
    return ours("LSTM", hidden_size=128), torch.randn(10, 32, 5)


def gradients(layer: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))


def test_results_do_not_depend_on_the_threads() -> None:
    (layer, x), seen = large(), []
    for threads in 1, 2, 5:
        torch.set_num_threads(threads)
        seen.append(gradients(layer, x))
    torch.testing.assert_close(seen[1:], seen[:1] * 2, rtol=0, atol=0)


@only_on_linux
def test_the_work_runs_on_pytorchs_threads_and_as_many_as_it_is_set_to() -> None:
    script = """
        import pathlib, time, torch, packrnn.torch

        def ticks():
            stats = pathlib.Path("/proc/self/task").glob("*/stat")
            return {path.parent.name: int(path.read_text().split()[13]) for path in stats}

        layer, x = packrnn.torch.GRU(256, 256).requires_grad_(False), torch.ones(50, 64, 256)
        for threads in 1, 3:
            torch.set_num_threads(threads)
            x.sin()
            time.sleep(0.5)
            before = ticks()
            while sum(ticks().values()) < sum(before.values()) + 60:
                layer(x)
            after = ticks()
            print(sum(after[id] > before[id] for id in before), after.keys() == before.keys())
    """
    assert run_python(script).split() == ["1", "True", "3", "True"]


def test_the_gil_is_released() -> None:
    layer, x = ours("GRU", hidden_size=256, num_layers=1), torch.randn(200, 32, 5)
    seen, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.001):
            seen.append(sys._current_frames()[threading.main_thread().ident or 0].f_code.co_name)

    watcher, interval = threading.Thread(target=watch), sys.getswitchinterval()
    # The watcher now runs only while this thread has given the GIL up by itself.
    sys.setswitchinterval(100)
    watcher.start()
    try:
        for _ in range(20):
            layer(x)
            if seen.count("run_kernels") >= 3:
                break
    finally:
        done.set()
        sys.setswitchinterval(interval)
        watcher.join()
    assert seen.count("run_kernels") >= 3


def test_threads_share_a_module() -> None:
    layer, x = large()
    inputs = [x * scale for scale in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda own: gradients(layer, own), inputs))
    torch.testing.assert_close(together, [gradients(layer, own) for own in inputs], rtol=0, atol=0)


@only_on_linux
def test_the_workers_of_a_data_loader() -> None:
    layer, x = large()
    expected = layer(x)[0]
    loader = DataLoader(
        TensorDataset(torch.arange(4)),
        num_workers=2,
        timeout=120,
        collate_fn=torch.no_grad()(lambda _: layer(x)[0]),
        multiprocessing_context="fork",
    )
    assert_close(list(loader), [expected] * 4)


@only_on_linux
def test_a_forked_child_that_keeps_two_threads() -> None:
    layer, x = ours("LSTM", hidden_size=128, num_layers=1), torch.randn(10, 32, 5)
    expected = layer(x)[0].detach().numpy()

    def child() -> None:
        sys.exit(not np.array_equal(layer(x)[0].detach().numpy(), expected))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def train_one_rank(rank: int, folder: Path) -> None:
    torch.manual_seed(0)
    layer, x = large()
    expected = gradients(layer, x)
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(layer)
    for _ in range(2):
        model.zero_grad()
        (2 * model(x.chunk(2, 1)[rank])[0].square().sum()).backward()
        assert_close([p.grad for p in layer.parameters()], expected)
    distributed.barrier()
    distributed.destroy_process_group()


@only_on_linux
def test_two_ranks_average_their_gradients(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)


def test_checkpointing_drops_the_record_and_runs_the_layer_once_more(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    from packrnn.torch import _recurrence

    records, run_kernels = [], _recurrence.run_kernels

    def spy(*arguments: Layer) -> object:
        results, record = run_kernels(*arguments)
        records.append(record)
        return results, record

    monkeypatch.setattr(_recurrence, "run_kernels", spy)
    layer, x = ours("GRU", num_layers=1), torch.randn(3, 2, 5)
    plain, recomputed = layer(x), checkpoint(layer, x, use_reentrant=False)
    assert sys.getrefcount(records[0]) == sys.getrefcount(records[1]) + 1
    loss([plain, recomputed]).backward()
    assert len(records) == 3


@pytest.mark.parametrize("threads", [1, 2])
def test_a_panic_is_an_ordinary_exception(threads: int) -> None:
    with pytest.raises(RuntimeError, match=f"panicked: asked for on {threads} threads"):
        _native.panic_for_tests(threads)
    layer, x = large()
    assert layer(x)[0].isfinite().all()


def test_rust_refuses_memory_that_is_not_what_it_reads() -> None:
    padding, x = _native.Padding([2, 2], None, 2), torch.ones(2, 2, 3)
    for wrong in x.transpose(0, 1), x[:1].expand(2, 2, 3), x.half():
        with pytest.raises(ValueError, match="contiguous|dtype"):
            padding.pack(to_dlpack(wrong), False, 1)


@only_on_linux
def test_kept_memory_can_be_released() -> None:
    def resident_mib() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

    with torch.no_grad():
        ours("RNN", hidden_size=64, num_layers=1)(torch.ones(1000, 256, 5))
    before = resident_mib()
    packrnn.release_buffers()
    # The output took 125 MiB.
    assert resident_mib() < before - 100
