"""The CRF against pytorch-crf in f64."""

import copy
import pickle

import packrnn.torch
import pytest
import torch
import torchcrf
from support import LENGTHS, Layer, assert_close, batch, packed
from torch import Tensor

MASK = torch.arange(6)[:, None] < torch.tensor(LENGTHS)


def pair(batch_first: bool = False) -> tuple[Layer, Layer]:
    ours, theirs = packrnn.torch.CRF(5, batch_first), torchcrf.CRF(5, batch_first).double()
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def gradients(result: Tensor, x: Tensor, crf: Layer) -> tuple[Tensor, ...]:
    weights = torch.arange(result.numel()).view(result.shape) - 1.5
    return torch.autograd.grad((result * weights).sum(), [x, *crf.parameters()], retain_graph=True)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_likelihoods_gradients_and_best_paths(reduction: str, batch_first: bool) -> None:
    (ours, theirs), x, tags, mask = pair(batch_first), batch(), torch.randint(5, (6, 4)), MASK
    if batch_first:
        x, tags, mask = x.transpose(0, 1), tags.T, mask.T
    x.requires_grad_()
    expected = theirs(x.double(), tags, mask, reduction)
    # The padding is never read.
    spoilt = x.masked_fill(~mask[..., None], torch.nan), tags.masked_fill(~mask, -100)
    for got in (
        ours(*spoilt, mask.byte(), reduction),
        ours(*spoilt, None, reduction, lengths=LENGTHS),
    ):
        assert_close(got, expected)
        for _ in range(2):
            assert_close(gradients(got, x, ours), gradients(expected, x, theirs))
    assert ours.decode(x, mask) == theirs.decode(x.double(), mask)
    assert ours.decode(x) == theirs.decode(x.double())


def test_packs_and_marginals() -> None:
    (ours, theirs), x, tags = pair(), batch().requires_grad_(), torch.randint(5, (6, 4))
    got, expected = ours(packed(x), packed(tags), reduction="none"), theirs(x, tags, MASK, "none")
    assert_close((got, gradients(got, x, ours)), (expected, gradients(expected, x, theirs)))
    assert ours.decode(packed(x)) == theirs.decode(x, MASK)
    # The gradient of the log-likelihood is each true tag less the marginals.
    (d,) = torch.autograd.grad(expected.sum(), x)
    marginals = torch.nn.functional.one_hot(tags, 5) * MASK[..., None] - d
    assert_close(ours.marginals(x, MASK), marginals)
    assert_close(ours.marginals(packed(x)).data, packed(marginals).data)


def test_a_gap_in_the_mask_joins_its_neighbours_and_a_sequence_may_be_empty() -> None:
    crf, x, tags = pair()[0], batch(), torch.randint(5, (6, 4))
    mask = torch.tensor([False, True, False, True, True, False])[:, None].repeat(1, 4)
    mask[:, 2] = False
    expected = crf(x[[1, 3, 4]], tags[[1, 3, 4]], reduction="none") * mask.any(0)
    assert_close(crf(x, tags, mask, "none"), expected)
    assert [len(own) for own in crf.decode(x, mask)] == [3, 3, 0, 3]
    assert crf.decode(x[:, :0]) == []


def test_forbidden_transitions_are_as_very_low_scores_and_survive_a_copy() -> None:
    names = ["O", "B-A", "I-A", "B-B", "I-B"]
    (free, theirs), x = pair(), 3 * batch()
    ours = packrnn.torch.CRF(5, bio=names, forbidden=[(1, None)])
    ours.load_state_dict(free.state_dict())
    with torch.no_grad():
        theirs.start_transitions[[2, 4]] = theirs.end_transitions[1] = -1e4
        theirs.transitions[[0, 3, 4], 2] = theirs.transitions[[0, 1, 2], 4] = -1e4
    tags = torch.zeros(6, 4, dtype=torch.int32)
    for crf in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert crf.decode(x, MASK) == theirs.decode(x.double(), MASK) != free.decode(x, MASK)
        assert_close(crf(x, tags, MASK), theirs(x.double(), tags.long(), MASK))
    with pytest.raises(ValueError, match="from the start to tag 2 at step 0 of sequence 0"):
        ours(x, tags + 2)


def test_bad_input_is_named() -> None:
    crf, x, tags = pair()[0], batch(), torch.randint(5, (6, 4))
    other = packrnn.torch.pack_padded_sequence(tags, LENGTHS[::-1], enforce_sorted=False)
    for message, call in {
        "last of 5": lambda: crf(x[..., :4], tags),
        r"shape \[6, 4\], not torch.int64 of \[4, 6\]": lambda: crf(x, tags.T),
        "integers": lambda: crf(x, tags.float()),
        "found 7 at step 0 of sequence 0": lambda: crf(x, torch.full_like(tags, 7)),
        "mask must have shape": lambda: crf(x, tags, MASK.T),
        "from 0 to 6": lambda: crf.decode(x, lengths=[7, 1, 1, 1]),
        "not both": lambda: crf.decode(x, MASK, lengths=LENGTHS),
        "packed as the emissions": lambda: crf(packed(x), other),
        "reduction": lambda: crf(x, tags, reduction="max"),
        "E-A": lambda: packrnn.torch.CRF(2, bio=["O", "E-A"]),
        "below 2": lambda: packrnn.torch.CRF(2, forbidden=[(0, 2)]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="found a list"):
        crf(x, tags.tolist())
