"""For each shipped network: what bfloat16 does to rank-1, and how long a training step waits for its batch.

python benchmarks/narrow.py
"""

import time
from dataclasses import replace
from unittest import mock

import lidargaitbench as gait
from lidargaitbench import batches, devices, inference, recipes, training, weights

STEPS = 30


def rank1(model, data, bfloat16):
    with mock.patch.object(inference, "NARROW_PARAMETERS", 0), mock.patch.object(devices, "has_bfloat16") as has:
        has.return_value = bfloat16
        return gait.evaluate(model, data)["Overall"]["rank1"]


def step_and_wait(model, data):
    """Seconds in a step of the real loop, and seconds between two steps."""
    recipe = replace(recipes.recipe_for(model.card["model"], "small", data.layout), steps=STEPS)
    source = batches.TrainingBatches(gait.torch_dataset(replace(data, train=data.train[:320]), model), recipe, 0)
    trainer, marks = training.Trainer(model, source, devices.choose_device()), []
    step = trainer.step

    def marked(*batch):
        marks.append(time.perf_counter())
        loss = step(*batch)
        marks.append(time.perf_counter())
        return loss

    trainer.step = marked
    trainer.run("Timing", save=lambda: None)
    stepping = sum(marks[3::2]) - sum(marks[2::2])  # the first step only warms up
    return stepping / (STEPS - 1), (marks[-1] - marks[1] - stepping) / (STEPS - 1)


data = gait.simulated()
print("| Weights | Rank-1, float32 | Rank-1, bfloat16 | Step (ms) | Waiting (%) |\n|---|--:|--:|--:|--:|")
for name in weights.shipped_names():
    model = gait.load(name)
    plain, rounded = rank1(model, data, False), rank1(model, data, True)
    step, wait = step_and_wait(model, data)
    print(f"| {name} | {plain:.2f} | {rounded:.2f} | {1e3 * step:.0f} | {100 * wait / step:.1f} |", flush=True)
