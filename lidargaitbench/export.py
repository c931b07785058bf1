"""Writing a simulated benchmark in the real dataset's layout."""

import json
import pickle
from pathlib import Path

from .arrays import spread
from .cache import require_space, write_bytes
from .datasets import split_name
from .errors import GaitError
from .inputs import Preprocessing, make
from .progress import say
from .simulator import simulated
from .splits import OFFICIAL, read_split
from .walks import Dataset, Walk
from .workers import parallel

PATHS = {
    "sustech1k": {
        "points": "00-{view}-LiDAR-PCDs.pkl",
        "range_views": "01-{view}-LiDAR-PCDs_depths.pkl",
        "silhouettes": "06-{view}-Camera-Sils_aligned.pkl",
        "synced_silhouettes": "14-sync-{view}-Camera-Sils_aligned.pkl",
        "keypoints": "kp3d.pkl",
        "smpl": "smpl.pkl",
    },
    "freegait": {
        "points": "lidar/lidar.pkl",
        "range_views": "range_pkl/range_pkl.pkl",
        "silhouettes": "image/image.pkl",
        "keypoints": "kp3d/kp3d.pkl",
        "smpl": "smpl/smpl.pkl",
    },
}


def _files(walk: Walk, data: Dataset) -> dict[str, bytes]:
    files = {}
    for kind, name in PATHS[data.layout].items():
        content = make(kind, walk, Preprocessing().on(data)) if kind == "range_views" else walk.source.read(kind)
        if kind == "points":
            content = [frame.astype(float) for frame in content]
        files[f"{walk.name}/{name.format(view=walk.view)}"] = pickle.dumps(content, protocol=4)
    return files


def simulate(folder: str | Path, like: str = "sustech1k", scale: str = "small", seed: int = 0) -> None:
    """Write the simulated benchmark into a new or empty folder, with a split file that marks it as simulated."""
    data, root = simulated(like, scale, seed), Path(folder).expanduser()
    split_path, walks = root / f"{OFFICIAL[like].name}.json", data.train + data.test
    ours = split_path.is_file() and read_split(split_path).simulated.get("identity") == data.simulation
    if not ours and root.exists() and (root.is_file() or any(root.glob("[!.]*"))):
        raise GaitError(f"{root} is not empty, and nothing in it will be overwritten. Name a new folder.")
    sample = spread(walks, 8)
    size = sum(len(content) for walk in sample for content in _files(walk, data).values()) * len(walks) / len(sample)
    require_space(root, size)
    say(f"Writing {data.description}; about {size / 1e9:.2f} GB.")

    split: dict[str, object] = {
        "SIMULATED": {"identity": data.simulation, "scale": scale, "night": sorted(data.subsets.get("Night", ()))},
        "TRAIN_SET": sorted({walk.subject for walk in data.train}),
        "TEST_SET": sorted({walk.subject for walk in data.test}),
    }
    if "gallery-probe" in data.protocols:
        split["GALLERY_SET"] = [split_name(walk) for walk in data.test if walk.gallery]
        split["PROBE_SET"] = [split_name(walk) for walk in data.test if not walk.gallery]
    write_bytes(split_path, json.dumps(split, indent=1).encode())

    def write(walk: Walk) -> None:
        for name, content in _files(walk, data).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)

    list(parallel(write, walks, "Simulating"))
