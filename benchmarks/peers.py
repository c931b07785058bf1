"""Calls into checkouts of the authors' code, so that it can be timed beside this kit. None of it is kept here.

The checkouts' own requirements must be installed: scikit-learn, OpenCV, Matplotlib, torchvision, einops, PyYAML
and TensorBoard.
"""

import contextlib
import io
import sys
import tempfile
import types
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import torch


def _package(name, folder):
    """A package whose `__init__` is skipped, since the authors' import every model and its requirements."""
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(folder)]


def _step(model, loss_of):
    optimiser = torch.optim.SGD(model.train().parameters(), 0.1, 0.9, weight_decay=5e-4)

    def step(precision):
        optimiser.zero_grad()
        with precision:
            loss = loss_of()
        loss.backward()
        optimiser.step()

    return step


class GaitCloudCode:
    """seagrgz/GaitCloud-master at commit 0a4256c."""

    def __init__(self, root, device):
        sys.path.append(str(root / "util"))
        _package("models", root / "models")
        self.device, self.frames = device, import_module("gait_voxelize")

    def voxelize(self, walk):
        with contextlib.redirect_stdout(io.StringIO()):
            angle = self.frames.get_dir(walk, 0, len(walk) - 1, "000")
        turned = [self.frames.frame_rotation(frame, angle) for frame in walk]
        return sum(self.frames.frame_voxelize(frame, frame[:, 2].min())[0][..., -1] for frame in turned)

    def network(self, name):
        return import_module("models.testall").TestAll(types.SimpleNamespace(target=range(250)), None).to(self.device)

    def embed(self, model, inputs):
        return model(inputs, training=False)[0]

    def trainer(self, model, inputs, labels):
        return _step(model, lambda: model(inputs, labels)[0][0][0])

    def score(self, embeddings, subject, condition, view):
        """What one evaluation of theirs covers: each condition against the gallery, and each pair of views."""
        rank1 = import_module("models.evaluator").MetricEvaluator().rank_1_accuracy
        x, y = torch.from_numpy(embeddings).to(self.device), torch.from_numpy(subject).to(self.device)
        tags = ("00-nm", "01-nm", "bg", "cl", "cr", "ub", "uf", "oc", "nt")
        gallery, *probes = ((x[chosen], y[chosen]) for chosen in (np.char.find(condition, tag) >= 0 for tag in tags))
        views = [(x[view == name], y[view == name]) for name in np.unique(view)]
        pairs = [(one, other) for one in views for other in views if one is not other]
        return [rank1(*one, *other)[0] for one, other in [(probe, gallery) for probe in probes] + pairs]


class OpenGait:
    """ShiqiYu/OpenGait at commit 0efafd4."""

    CONFIGS = types.MappingProxyType(
        {
            "lidargait": ("baseline", "lidargait/lidargait_sustech1k.yaml"),
            "lidargait++": ("lidargaitv2", "lidargaitv2/lidargaitv2_sustech1k.yaml"),
        }
    )

    def __init__(self, root, device):
        self.root, self.device = root, device
        sys.path += [str(root / "opengait"), str(root / "datasets" / "SUSTech1K")]
        for name in ("models", "losses"):
            _package(f"modeling.{name}", root / "opengait" / "modeling" / name)
        sys.modules.setdefault("open3d", types.ModuleType("open3d"))  # it only reads files, which is not timed
        import_module("matplotlib").use("agg")

    def range_views(self, walk):
        with tempfile.TemporaryDirectory() as folder:
            for frame in walk:
                draw = import_module("point2depth").lidar_to_2d_front_view
                draw(frame, 0.2, 0.19188, (-25.0, 15.0), saveto=str(Path(folder) / "frame.png"))

    def farthest_points(self, points, count):
        return import_module("modeling.models.lidargaitv2_utils").farthest_point_sample(points, count)

    def nearest(self, points, queries, count):
        return import_module("modeling.models.lidargaitv2_utils").knn_query(count, points, queries)

    def network(self, name):
        module, file = self.CONFIGS[name]
        config = import_module("yaml").safe_load((self.root / "configs" / file).read_text())["model_cfg"]
        kind = getattr(import_module(f"modeling.models.{module}"), config["model"])
        model = kind.__new__(kind)  # its constructor needs CUDA, DDP and a dataset
        torch.nn.Module.__init__(model)
        model.build_network(config)
        if name == "lidargait++":  # its pooling fails on anything but float32
            pool = model.pool
            model.pool = lambda features, points: pool(features.float(), points)
        return model.to(self.device)

    def embed(self, model, inputs):
        return model(([inputs], None, None, None, None))["inference_feat"]["embeddings"]

    def trainer(self, model, inputs, labels):
        triplet = import_module("modeling.losses.triplet").TripletLoss(0.2)
        cross_entropy = import_module("modeling.losses.ce").CrossEntropyLoss()

        def loss():
            features = model(([inputs], labels, None, None, None))["training_feat"]
            alone = type(triplet).forward.__wrapped__  # without its gathering across processes
            return alone(triplet, **features["triplet"])[0].mean() + cross_entropy(**features["softmax"])[0].mean()

        return _step(model, loss)

    def score(self, embeddings, subject, condition, view):
        evaluator = import_module("evaluation.evaluator")
        on_device = mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor.to(self.device))
        with on_device, mock.patch.object(evaluator, "get_msg_mgr"):
            return evaluator.single_view_gallery_evaluation(embeddings, subject, condition, view, "SUSTech1K", "euc")
