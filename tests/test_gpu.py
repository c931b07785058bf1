"""A GPU gives what a CPU gives. These run with `pytest --gpu`."""

import copy

import numpy as np
import pytest
import torch
from test_training import fail_at

import lidargaitbench as gait
from lidargaitbench import batches, inference, points, recipes, training

pytestmark = pytest.mark.skipif("not config.getoption('gpu')", reason="needs --gpu")
every_model = pytest.mark.parametrize("name", gait.list_models())
CPU, GPU = torch.device("cpu"), torch.device("cuda")


def trainer_of(name, data, device):
    torch.manual_seed(0)
    model = gait.build(name, "tiny")
    source = batches.TrainingBatches(gait.torch_dataset(data, model), recipes.recipe_for(name, "tiny", data.layout), 0)
    return training.Trainer(model, source, device)


def float32_step(trainer):
    """The loss and every gradient of one step, without dropout, whose random numbers are each device's own."""
    trainer.bfloat16 = False
    for module in trainer.objective.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()
    with torch.backends.cudnn.flags(True, allow_tf32=False):
        loss = trainer.step(*trainer.share(0))
    return loss.item(), torch.cat([weight.grad.flatten().cpu() for weight in trainer.objective.parameters()])


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@every_model
def test_a_step_has_the_loss_and_gradients_of_a_cpu(name, tiny):
    (loss, gradient), (expected_loss, expected) = (float32_step(trainer_of(name, tiny, on)) for on in (GPU, CPU))
    assert loss == pytest.approx(expected_loss, rel=1e-3)
    assert error(gradient.numpy(), expected.numpy()) < 0.02


@every_model
def test_no_step_waits_for_the_gpu(name, tiny):
    trainer = trainer_of(name, tiny, GPU)
    trainer.step(*trainer.share(0))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.step(*trainer.share(1))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@every_model
@pytest.mark.parametrize(("scale", "tolerance"), [("tiny", 1e-4), ("paper", 0.03)])  # float32, then bfloat16
def test_an_embedding_is_that_of_a_cpu(name, scale, tolerance, tiny):
    torch.manual_seed(0)
    model = gait.build(name, scale).eval()
    inputs = {key: x[None] for key, x in gait.torch_dataset(tiny, model, "test", frames=2)[0][0].items()}
    stored = gait.torch_dataset(tiny, model, "test")
    found = inference.Embedder(model, GPU).batch([batches.for_testing(stored.stored(0), stored.walks[0], 2)])
    with torch.no_grad():
        assert error(found, copy.deepcopy(model)(**inputs).numpy()) < tolerance


def test_sampling_and_grouping_choose_the_points_that_a_cpu_does():
    sets = torch.rand(6, 300, 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(points.farthest_points(sets.cuda(), 100).cpu(), points.farthest_points(sets, 100))
    assert torch.equal(points.nearest(sets.cuda(), sets[:, :50].cuda(), 8).cpu(), points.nearest(sets, sets[:, :50], 8))


@pytest.mark.parametrize("name", ["gaitcloud", "gaitbase"])
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_resumes_on_another_device(name, first, second, tiny, tmp_path, monkeypatch, capsys):
    fail_at(monkeypatch, training.Trainer, "step", 6, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        gait.train(name, tiny, tmp_path, steps=10, device=first)
    model = gait.train(name, tiny, tmp_path, steps=10, device=second)
    assert f"Resuming {name} at step 6" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in model.parameters())
