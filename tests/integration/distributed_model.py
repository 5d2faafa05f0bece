"""A model with a CRF, adaptive entmax and a SPEN, and one process's share of its training step."""

import datetime

import torch
from torch import distributed, nn

import fenchel as fy

LENGTHS = [[6, 2, 4], [1, 3, 0]]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Linear(3, 4)
        self.attend = fy.nn.AdaptiveEntmax(2)
        self.crf = fy.nn.CRF(4)
        self.energy = fy.energy.Generalized(fy.OneVsAll(fy.Gini()), fy.energy.SPEN(4, 5))
        self.double()

    def forward(self, features, tags, mask, labels):
        hidden = self.embed(features)
        heads = hidden.unflatten(-1, (2, 2)).transpose(1, 2)
        weights = self.attend((heads @ heads.mT).masked_fill(~mask[:, None, None], -torch.inf))
        hidden = (hidden + (weights @ heads).transpose(1, 2).flatten(2)) * mask[..., None]
        return self.crf(hidden, tags, mask) + self.energy.loss(hidden.sum(1), labels).mean()


def examples(ranks):
    """The ranks' examples, padded to the longest among them."""
    generator = torch.Generator().manual_seed(1)
    features = torch.randn(2, 3, 6, 3, generator=generator, dtype=torch.float64)[ranks].flatten(0, 1)
    tags = torch.randint(4, (2, 3, 6), generator=generator)[ranks].flatten(0, 1)
    labels = torch.randint(2, (2, 3, 4), generator=generator)[ranks].flatten(0, 1).double()
    lengths = torch.tensor(LENGTHS)[ranks].flatten()
    longest = lengths.max()
    return features[:, :longest], tags[:, :longest], torch.arange(longest) < lengths[:, None], labels


def gradients(model, ranks):
    # A second step shows that the first left no parameter's reduction unfinished.
    for _ in range(2):
        model.zero_grad()
        model(*examples(ranks)).backward()
    return [parameter.grad for parameter in model.parameters()]


def work(rank, folder):
    timeout = datetime.timedelta(minutes=8)
    distributed.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    torch.save(gradients(nn.parallel.DistributedDataParallel(Model()), [rank]), f"{folder}/{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()
