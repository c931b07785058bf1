"""Runs that are stopped, damaged, shared or spread over processes."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import lidargaitbench as gait
from lidargaitbench import recipes, training, weights
from lidargaitbench.batches import TrainingBatches
from lidargaitbench.cache import Ragged
from lidargaitbench.designs import design_of

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}


def same_weights(one, other):
    return all(torch.equal(value, other.state_dict()[name]) for name, value in one.state_dict().items())


def fail_at(monkeypatch, owner, name, call, error):
    calls, original = iter(range(10**6)), getattr(owner, name)

    def failing(*arguments, **options):
        if next(calls) == call:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def train(tiny, out, name="smplgait", **options):
    """SMPLGait has dropout, so its random numbers must resume too."""
    return gait.train(name, tiny, out, **{"steps": 10, "device": "cpu"} | options)


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    return train(tiny, tmp_path_factory.mktemp("unbroken"))


@pytest.mark.parametrize(
    ("owner", "name", "call", "error"),
    [
        (training.Trainer, "step", 0, KeyboardInterrupt()),
        (training.Trainer, "step", 6, KeyboardInterrupt()),
        (os, "fsync", 4, KeyboardInterrupt()),  # in the middle of a save
        (os, "fsync", 10, KeyboardInterrupt()),  # and of the final one
        (os, "fsync", 4, OSError(errno.ENOSPC, "No space left on device")),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(tiny, tmp_path, unbroken, monkeypatch, owner, name, call, error):
    fail_at(monkeypatch, owner, name, call, error)
    with pytest.raises(type(error)):
        train(tiny, tmp_path)
    assert same_weights(train(tiny, tmp_path), unbroken)
    assert not list(tmp_path.glob(".*"))


def test_a_damaged_checkpoint_falls_back_on_the_one_before(tiny, tmp_path, unbroken, monkeypatch, capsys):
    fail_at(monkeypatch, training.Trainer, "step", 6, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train(tiny, tmp_path)
    os.truncate(tmp_path / "last.pt", 1000)
    assert same_weights(train(tiny, tmp_path), unbroken)
    assert "at step 5 of 10" in capsys.readouterr().err


def test_a_folder_of_another_run_is_not_overwritten(tiny, tmp_path, unbroken):
    train(tiny, tmp_path)
    with pytest.raises(gait.GaitError, match="other settings or other data"):
        train(tiny, tmp_path, lr=0.01)
    assert same_weights(gait.load(tmp_path), unbroken)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_weights(command, monkeypatch):
    forward = training.Objective.forward
    spoiled = lambda self, inputs, labels, step: forward(self, inputs, labels, step) * (1 if step < 4 else np.nan)  # noqa: E731
    monkeypatch.setattr(training.Objective, "forward", spoiled)
    status, _, message = command("train", "gaitcloud", "--scale", "tiny", "--steps", 10, "--out", "run")
    assert status == 1 and "no longer finite by step 5" in message and "of step 4" in message
    assert all(value.isfinite().all() for value in gait.load("run/last.pt").state_dict().values())


def test_training_lowers_the_error_on_its_own_subjects(tiny):
    seen = replace(tiny, train=[], test=tiny.train, simulation="the training subjects")
    scores = [gait.evaluate(gait.train("gaitcloud", tiny, steps=steps), seen, "pooled") for steps in (0, 150)]
    assert scores[1]["Overall"]["rank1"] > scores[0]["Overall"]["rank1"] + 20


def test_weights_are_not_scored_on_their_training_subjects(tiny, unbroken):
    with pytest.raises(gait.DataError, match="trained on"):
        gait.evaluate(unbroken, replace(tiny, train=tiny.test, test=tiny.train))


def test_nor_once_their_folder_is_renamed_or_they_are_trained_further(own, tmp_path):
    data = gait.dataset(own)
    first = gait.train("gaitcloud", data, tmp_path / "first", scale="tiny", steps=1)
    renamed = gait.dataset(shutil.copytree(own, tmp_path / "renamed"))
    swapped = replace(renamed, train=renamed.test, test=renamed.train)
    for model in (first, gait.train("gaitcloud", swapped, steps=1, init=tmp_path / "first")):
        with pytest.raises(gait.DataError, match="trained on"):
            gait.evaluate(model, swapped)
    # Other people under the same names are no leak.
    others = [
        replace(walk, source=other.source, gallery=other.gallery)
        for walk, other in zip(data.train, data.test, strict=True)
    ]
    assert gait.evaluate(first, replace(renamed, train=[], test=others))


def test_init_starts_from_the_given_weights(tiny, tmp_path, unbroken):
    weights.save(unbroken, tmp_path / "start.pt")
    assert same_weights(train(tiny, tmp_path / "run", steps=0, init=tmp_path / "start.pt"), unbroken)


def test_the_published_schedules():
    rates = [training.learning_rate(recipes.PUBLISHED["gaitcloud"], step) for step in (29_999, 30_000, 52_500)]
    assert rates == pytest.approx([0.1, 0.01, 0.001])
    rates = [training.learning_rate(recipes.PUBLISHED["lidargait++"], step) for step in (0, 20_000, 40_000)]
    assert rates == pytest.approx([0.1, 0.05005, 1e-4])


@pytest.mark.parametrize(
    ("weight", "names"),
    [
        (0.0, ["gaitset", "gaitpart"]),
        (0.1, ["gaitcloud", "gln", "smplgait", "lidargait++"]),
        (1.0, ["gaitbase", "lidargait"]),
    ],
)
def test_cross_entropy_has_the_weight_that_the_authors_code_gives_it(weight, names):
    for name in names:
        assert {recipes.recipe_for(name, scale, "sustech1k").cross_entropy for scale in ("paper", "small")} == {weight}


@given(step=st.integers(0, 10**6), subjects=st.integers(2, 9), each=st.integers(2, 20))
def test_a_batch_is_a_function_of_the_step_and_fits_the_subjects(tiny, step, subjects, each):
    walks = gait.torch_dataset(tiny, gait.build("lidargait++", "tiny"))
    batches = TrainingBatches(walks, replace(recipes.PUBLISHED["lidargait++"], batch=(subjects, each)), seed=0)
    (inputs, labels), _, (again, _) = batches(step), batches(step + 1), batches(step)
    assert torch.equal(inputs["scaled_points"], again["scaled_points"])
    assert labels.unique(return_counts=True)[1].tolist() == [each] * min(subjects, 4)


def test_a_damaged_cache_entry_is_made_again(tiny, tmp_path):
    def run():
        return gait.reproduce("1", tiny, rows=["gaitcloud"], out=tmp_path, cache=tmp_path / "cache")["rows"]

    first, entries = run(), list((tmp_path / "cache").rglob("*.bin"))
    assert sorted(path.parent.name for path in entries) == ["embeddings"] * 3 + ["inputs"] * 3
    for path in entries:
        content = path.read_bytes()
        path.write_bytes(b"\x3f" * 3000 + content[3000:])
    assert run() == first
    shutil.rmtree(tmp_path / "cache" / "runs")
    assert run() == first


def test_changed_data_is_never_served_the_old_figure(own, tmp_path):
    def run(cache):
        rows = gait.reproduce("head-to-head", data, scale="tiny", rows=["gaitcloud"], out=tmp_path, cache=cache)["rows"]
        return rows, {Ragged(path).digest for path in cache.glob("embeddings/*")}

    data = shutil.copytree(own, tmp_path / "scans")
    _, before = run(tmp_path / "used")
    for path in data.glob("*/walk1.pkl"):  # the same size and the same date
        stat = path.stat()
        path.write_bytes(pickle.dumps([frame[::-1] * np.float32([1, 1, 0.8]) for frame in gait.read_walk(path)]))
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (rows, after), (fresh_rows, fresh) = run(tmp_path / "used"), run(tmp_path / "fresh")
    assert rows == fresh_rows and after - before == fresh


def test_two_runs_share_one_cache(tiny, tmp_path):
    def run(out):
        words = ["--scale", "tiny", "--rows", "gaitcloud", "--cache", tmp_path / "cache", "--out", tmp_path / out]
        subprocess.run([sys.executable, ROOT / "reproduce.py", *words], check=True, capture_output=True)
        return (tmp_path / out / "gaitcloud-1.csv").read_bytes()

    gait.reproduce("1", scale="tiny", rows=["gaitcloud"], out=tmp_path)
    assert list(ThreadPoolExecutor(2).map(run, "ab")) == [(tmp_path / "gaitcloud-1.csv").read_bytes()] * 2


def test_an_edited_network_is_trained_again(tiny):
    class Mine(nn.Module):
        inputs = ("volume",)

        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(16, 8)

        def forward(self, volume):
            return self.layer(volume.mean((2, 3)))

    first = gait.train(Mine, tiny)
    assert same_weights(gait.train(Mine, tiny), first)
    Mine.forward = lambda self, volume: self.layer(volume.amax((2, 3)))
    assert not same_weights(gait.train(Mine, tiny), first)


NETWORK = """
import dataclasses, functools, torch, blocks
from torch import nn

@dataclasses.dataclass
class Config:
    gain: float = 1.0

class Net(nn.Module):
    inputs = ("volume",)

    def __init__(self, act=torch.cos, options={"z": 1}, config=Config(), prior=0.5, scaled=lambda x: 2 * x):
        super().__init__()
        self.layer, self.act, self._options, self.config, self.scaled = nn.Linear(16, 8), act, options, config, scaled
        self.register_buffer("prior", torch.tensor(prior))

    @staticmethod
    def shift():
        return 3

    def forward(self, volume):
        return blocks.pool(volume) * self.shift() if self.mode in {"a", "b"} else None
"""


def test_every_edit_of_a_network_changes_its_key_and_nothing_else_does(monkeypatch):
    def key(old="", new=""):
        for name, text in (("blocks", "SCALE = 7\ndef pool(x):\n    return SCALE * x.amax(2)"), ("net", NETWORK)):
            monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
            exec(text.replace(old, new), vars(module))
        return design_of(module.Net())

    edits = {"amax": "amin", "= 7": "= 8", "cos": "sin", '"z": 1': '"z": 2', "1.0": "1.5", "0.5": "0.6", "2 *": "4 *"}
    edits |= {"return 3": "return 4", "16, 8": "16, 9"}
    assert len({key(), *(key(*edit) for edit in edits.items())}) == 1 + len(edits)
    assert key() == key("class Net", "# A remark.\nclass Net")


ONE_STEP = """
import sys, torch
import lidargaitbench as gait
from lidargaitbench import batches, devices, recipes, training

devices.has_bfloat16 = lambda device: False
device, data = devices.choose_device("cpu"), gait.simulated(scale="tiny")
torch.manual_seed(0)
model = gait.build("gaitcloud", "tiny")
recipe = recipes.recipe_for("gaitcloud", "tiny", "sustech1k")
trainer = training.Trainer(model, batches.TrainingBatches(gait.torch_dataset(data, model), recipe, 0), device)
trainer.objective.eval()
loss = trainer.step(*trainer.share(0))
if devices.rank() == 0:
    torch.save([loss, *(weight.grad for weight in trainer.objective.parameters())], sys.argv[1])
gait.reproduce("1", data, rows=["gaitcloud"], out=sys.argv[1] + "-out", cache=sys.argv[1] + "-cache")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="torchrun's rendezvous needs setting up elsewhere")
def test_two_processes_give_the_loss_and_gradients_of_one_and_write_one_result(tmp_path):
    (script := tmp_path / "step.py").write_text(ONE_STEP)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    for name, launcher in (("one", []), ("two", torchrun)):
        done = subprocess.run(
            [sys.executable, *launcher, script, tmp_path / name], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("GaitCloud's Table 1") == 1
    one, two = (torch.load(tmp_path / name, weights_only=True) for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-5)
    steps = [gait.load(path).card["step"] for path in tmp_path.glob("two-cache/runs/*/weights.pt")]
    assert sorted(steps) == [0, 6] and (tmp_path / "two-out/report.md").exists()
