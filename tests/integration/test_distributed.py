import sys

import torch

from tests import processes
from tests.integration.distributed_model import Model, gradients

SCRIPT = "import sys; from tests.integration.distributed_model import work; work(int(sys.argv[1]), sys.argv[2])"


def test_two_processes_get_the_single_process_gradients(tmp_path):
    expected = gradients(Model(), [0, 1])
    assert all(gradient.abs().sum() > 0 for gradient in expected)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    for worker in [processes.start(SCRIPT, rank, tmp_path, GLOO_SOCKET_IFNAME=loopback) for rank in (0, 1)]:
        processes.finish(worker)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
