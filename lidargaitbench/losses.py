"""The losses, and the classifiers that exist only in training. All work in float32, part by part."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import full_precision

LABEL_SMOOTHING = 0.1


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """The mean over the triplets of (n, channels, parts) embeddings that break the margin, averaged over parts."""
    with full_precision(embeddings):
        rows = embeddings.float().permute(2, 0, 1).contiguous()
        rows = rows - rows.mean(1, keepdim=True)  # a shared offset would only cost precision
        products = rows @ rows.mT
        lengths = products.diagonal(dim1=1, dim2=2)
        # The floor keeps the root's gradient finite where two embeddings coincide.
        distances = (lengths[:, :, None] + lengths[:, None] - 2 * products).clamp_min(1e-16).sqrt()
        same = labels[:, None] == labels
        positive = distances.masked_fill(~same, -torch.inf)
        negative = distances.masked_fill(same, torch.inf)
        terms = ((positive + margin)[..., None] - negative[:, :, None]).relu_()  # (parts, anchor, positive, negative)
        return (terms.sum((1, 2, 3)) / terms.detach().sign().sum((1, 2, 3)).clamp_min(1)).mean()


def cross_entropy_loss(cosines: Tensor, labels: Tensor, scale: float = 16.0) -> Tensor:
    """Smoothed cross-entropy of a classifier's (n, classes, parts) cosines."""
    with full_precision(cosines):
        targets = labels[:, None].expand(-1, cosines.shape[2])
        return F.cross_entropy(scale * cosines.float(), targets, label_smoothing=LABEL_SMOOTHING)


def contrastive_loss(embeddings: Tensor, labels: Tensor, temperature: float = 0.01) -> Tensor:
    """The supervised contrastive loss (Khosla et al. 2020), over the walks whose subject has another in the batch."""
    with full_precision(embeddings):
        rows = F.normalize(embeddings.float(), dim=1).permute(2, 0, 1)
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        logits = (rows @ rows.mT / temperature).masked_fill(itself, torch.finfo(torch.float32).min)
        positive = (labels[:, None] == labels) & ~itself
        counts = positive.sum(1)
        terms = -logits.log_softmax(2).masked_fill(~positive, 0).sum(2) / counts.clamp_min(1)  # (parts, n)
        return terms.mean(0).sum() / (counts > 0).sum().clamp_min(1)


class Classifier(nn.Module):
    """Batch norm, then each part's cosine with each class: (n, channels, parts) -> (n, classes, parts)."""

    def __init__(self, channels: int, parts: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels * parts)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(parts, channels, classes)))

    def forward(self, embeddings: Tensor) -> Tensor:
        with full_precision(embeddings):
            features = self.norm(embeddings.float().flatten(1)).view(embeddings.shape)
            return torch.einsum("ncp,pck->nkp", F.normalize(features, dim=1), F.normalize(self.weight, dim=1))


class CompactClassifier(nn.Module):
    """GLN's compact block, which squeezes all parts into one before classifying: -> (n, classes, 1)."""

    def __init__(self, channels: int, parts: int, classes: int) -> None:
        super().__init__()
        width = channels * parts
        self.compact = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.9), nn.ReLU(), nn.Linear(width, channels))
        self.classifier = Classifier(channels, 1, classes)  # its batch norm is the block's last

    def forward(self, embeddings: Tensor) -> Tensor:
        with full_precision(embeddings):
            return self.classifier(self.compact(embeddings.float().flatten(1))[..., None])
