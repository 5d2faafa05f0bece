"""A Hugging Face model, built from a small config, with entmax attention and a CRF."""

import functools

import torch
import transformers
from torch.testing import assert_close
from transformers.masking_utils import sdpa_mask

import fenchel as fy

TOKENS = torch.tensor([[1, 7, 8, 9, 10, 2], [1, 11, 12, 2, 0, 0]])
MASK = TOKENS != 0
# Special tokens, later subwords and padding carry -100.
TAGS = torch.tensor([[-100, 1, -100, 2, 0, -100], [-100, 0, 1, -100, -100, -100]])


def entmax_attention(module, query, key, value, attention_mask, scaling=None, dropout=0.0, *, alpha, **_):
    output = fy.nn.attention(query, key, value, attention_mask, dropout, scale=scaling, alpha=alpha)
    return output.transpose(1, 2), None


def bert(alpha):
    name = "sdpa" if alpha is None else f"entmax_{alpha}"
    if alpha is not None:
        transformers.AttentionInterface.register(name, functools.partial(entmax_attention, alpha=alpha))
        transformers.AttentionMaskInterface.register(name, sdpa_mask)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=13, num_labels=3, initializer_range=0.3, attn_implementation=name, **sizes
    )
    torch.manual_seed(0)
    return transformers.BertForTokenClassification(config).eval()


def test_alpha_one_is_the_models_own_attention_and_padding_is_unseen():
    own, sparse = bert(None)(TOKENS, MASK).logits, bert(1.5)(TOKENS, MASK).logits
    assert_close(bert(1)(TOKENS, MASK).logits, own)
    assert (sparse - own).abs().max() > 0.01
    assert_close(sparse[1, :4], bert(1.5)(TOKENS[1:, :4]).logits[0])


def test_a_crf_learns_the_token_labels():
    model, crf = bert(1.5), fy.nn.CRF.from_labels(["O", "B-PER", "I-PER"])
    optimizer = torch.optim.Adam([*model.parameters(), *crf.parameters()], lr=0.02)
    for _ in range(30):
        optimizer.zero_grad()
        loss = crf(model(TOKENS, MASK).logits, TAGS, MASK)
        loss.backward()
        optimizer.step()
    assert loss < 0.1
    assert torch.equal(crf.decode(model(TOKENS, MASK).logits, TAGS != -100), TAGS.clamp(min=-1))
