"""The losses and classifiers, on examples small enough to work by hand."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lidargaitbench.losses import Classifier, CompactClassifier, contrastive_loss, cross_entropy_loss, triplet_loss


def on_a_line(*places):
    return torch.tensor(places, dtype=torch.float32).view(-1, 1, 1)


def test_triplet_loss_is_the_mean_of_the_terms_above_zero():
    # Anchor 0: 1 + 0.2 − 1.1. Anchor 1: 1 + 0.2 − 0.1, and 0.2 − 0.1 with itself. Anchor 1.1: 0.2 − 0.1 with itself.
    loss = triplet_loss(on_a_line(0, 1, 1.1), torch.tensor([0, 0, 1]))
    assert loss.item() == pytest.approx((0.1 + 1.1 + 0.1 + 0.1) / 4, abs=1e-5)


@pytest.mark.parametrize(("labels", "expected"), [([0, 0, 1, 1], 0.2), ([0, 0, 0, 0], 0)])
def test_triplet_gradient_is_finite_where_embeddings_coincide(labels, expected):
    embeddings = torch.ones(4, 3, 2, requires_grad=True)
    loss = triplet_loss(embeddings, torch.tensor(labels))
    loss.backward()
    assert loss.item() == pytest.approx(expected)
    assert embeddings.grad.isfinite().all()


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.lists(st.integers(0, 2), min_size=2, max_size=7), st.integers(0, 1000), st.sampled_from([0, 100]))
def test_triplet_loss_follows_its_definition_wherever_the_batch_lies(labels, seed, shift):
    embeddings = torch.randn(len(labels), 4, 2, generator=torch.Generator().manual_seed(seed))
    walks = range(len(labels))
    triplets = [(a, p, n) for a in walks for p in walks for n in walks if labels[a] == labels[p] != labels[n]]
    expected = 0
    for part in embeddings.permute(2, 0, 1).tolist():
        terms = [math.dist(part[a], part[p]) + 0.2 - math.dist(part[a], part[n]) for a, p, n in triplets]
        broken = [term for term in terms if term > 0]
        expected += sum(broken) / max(len(broken), 1) / 2
    assert triplet_loss(embeddings + shift, torch.tensor(labels)).item() == pytest.approx(expected, abs=1e-4)


def test_cross_entropy_is_scaled_and_smoothed():
    loss = cross_entropy_loss(torch.tensor([[[0.5], [0.0]]]), torch.tensor([0]), scale=2 * math.log(3))
    assert loss.item() == pytest.approx(-0.95 * math.log(3 / 4) - 0.05 * math.log(1 / 4))


def test_contrastive_loss_leaves_out_the_anchor_itself_and_walks_without_a_partner():
    embeddings = torch.tensor([[2.0, 0], [3, 0], [0, 1]])[..., None]
    loss = contrastive_loss(embeddings, torch.tensor([0, 0, 1]), temperature=0.5)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-2)))
    embeddings.requires_grad_()
    loss = contrastive_loss(embeddings, torch.arange(3))
    loss.backward()
    assert loss == 0 and not embeddings.grad.any()


def test_the_classifier_gives_each_parts_cosine_with_each_class():
    classifier = Classifier(channels=2, parts=2, classes=2).eval()
    classifier.weight.data = torch.tensor([[[5.0, 0], [0, 5]], [[0, -2], [2, 0]]])
    cosines = classifier(torch.tensor([[[3.0, 7], [4, 0]]]))
    torch.testing.assert_close(cosines, torch.tensor([[[0.6, 0], [0.8, -1]]]))


def test_the_compact_classifier_has_one_part():
    assert CompactClassifier(4, 3, 5)(torch.randn(6, 4, 3)).shape == (6, 5, 1)


def test_autocast_changes_no_loss():
    torch.manual_seed(0)
    embeddings, labels = torch.randn(8, 16, 3).bfloat16(), torch.arange(8) // 2
    heads = [Classifier(16, 3, 4), CompactClassifier(16, 3, 4).eval()]

    def losses(embeddings):
        entropies = [cross_entropy_loss(head(embeddings), labels) for head in heads]
        return [triplet_loss(embeddings, labels), contrastive_loss(embeddings, labels), *entropies]

    with torch.autocast("cpu", torch.bfloat16):
        mixed = losses(embeddings)
    torch.testing.assert_close(mixed, losses(embeddings.float()), rtol=0, atol=0)
