"""Train GaitCloud on your own scans, score it, and name a walker.

python own_scans.py FOLDER [SCALE], where the folder holds <subject>/<walk>.
"""

import sys

import lidargaitbench as gait

folder, scale = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "small"

data = gait.dataset(folder)  # half of the subjects train, and the rest test
model = gait.train("gaitcloud", data, out="runs/mine", scale=scale)
print(gait.evaluate(model, data)["Overall"])

gallery = {walk.subject: [walk.read()] for walk in data.test if walk.gallery}
probe = next(walk for walk in data.test if not walk.gallery)
(nearest,) = gait.identify(model, [probe.read()], gallery, top=1)[0]
print(f"{probe.name} is nearest to {nearest.subject}, at {nearest.distance:.2f}")
