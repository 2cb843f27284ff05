"""That the simulated GPU shows the faults which the other tests rely on it to show."""

import pytest
import torch

from repro.devices.cuda_graph import capture
from tests.cuda.card import CUDA


def test_a_replay_reads_the_same_memory_freezes_python_and_overwrites_its_output(card):
    values, total = {"x": torch.ones(2, device=CUDA), "k": 2}, torch.zeros(2, device=CUDA)
    graph, output = capture(lambda: total.add_(values["x"]) * values["k"], CUDA)
    assert total.tolist() == [2, 2]  # of the two real calls: the capture itself has no effect
    assert output.isnan().all()

    captured_input = values["x"].fill_(3)
    values |= {"x": torch.zeros(2, device=CUDA), "k": 100}
    graph.replay()
    assert output.tolist() == [10, 10]
    del captured_input
    with pytest.raises(RuntimeError, match="illegal memory access"):
        graph.replay()


def test_a_copy_to_the_host_arrives_only_when_it_is_waited_for(card):
    copy = torch.ones(2, device=CUDA).to("cpu", non_blocking=True)
    assert copy.isnan().all()
    torch.cuda.synchronize()
    assert copy.tolist() == [1, 1]


def test_only_a_pinned_copy_does_not_block(card):
    torch.ones(2).pin_memory().to(CUDA, non_blocking=True)
    assert not card.waits
    torch.ones(2).to(CUDA, non_blocking=True)
    assert card.waits == {"blocking copy": 1}


def test_devices_do_not_mix_and_memory_runs_out(card):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2) + torch.ones(2, device=CUDA)
    card.total = 1000
    kept = torch.ones(200, device=CUDA)
    with pytest.raises(torch.OutOfMemoryError):
        kept.clone()
