"""Every network's rank-1 before and after a short training, on the default simulation.

python benchmarks/learning.py [MODEL...] [--steps N] [--subjects N]
"""

import argparse
import time
from dataclasses import replace

import lidargaitbench as gait

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="*", default=gait.list_models())
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--subjects", type=int, default=30, help="of the test set")
args = parser.parse_args()

data = gait.simulated()
tested = sorted({walk.subject for walk in data.test})[: args.subjects]
data = replace(data, test=[walk for walk in data.test if walk.subject in tested])
print("| Network | Steps | Untrained | Trained | CPU seconds |\n|---|--:|--:|--:|--:|")
for name in args.models:
    untrained = gait.evaluate(gait.train(name, data, steps=0), data)["Overall"]["rank1"]
    start = time.process_time()
    model = gait.train(name, data, steps=args.steps)
    seconds, trained = time.process_time() - start, gait.evaluate(model, data)["Overall"]["rank1"]
    print(f"| {name} | {args.steps:,} | {untrained:.1f} | {trained:.1f} | {seconds:.0f} |", flush=True)
