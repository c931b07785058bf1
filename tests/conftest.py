import pickle
import shutil

import pytest
import torch
from hypothesis import settings

import lidargaitbench as gait
from lidargaitbench import cli, splits

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run on the GPU, and add the tests that need one")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory, pytestconfig):
    """No test sees the user's cache or the network, nor a GPU unless that is asked for."""
    torch.set_num_threads(1)  # tiny networks gain nothing from more, and lose much on a busy machine
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIDARGAITBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        if not pytestconfig.getoption("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setattr(splits, "SOURCE", (tmp_path_factory.mktemp("offline") / "nothing").as_uri())
        yield


@pytest.fixture(scope="session")
def tiny():
    return gait.simulated(scale="tiny")


@pytest.fixture(scope="session")
def on_disk(tmp_path_factory):
    """The tiny simulations in the real layouts. Copy one before changing it."""
    folders = {like: tmp_path_factory.mktemp("data") / like for like in ("sustech1k", "freegait")}
    for like, folder in folders.items():
        gait.simulate(folder, like, "tiny")
    return folders


@pytest.fixture
def copy(on_disk, tmp_path):
    return shutil.copytree(on_disk["sustech1k"], tmp_path / "SUSTech1K-Released-pkl")


@pytest.fixture(scope="session")
def own(tiny, tmp_path_factory):
    """A user's folder: <subject>/<walk>.pkl, for 6 subjects with 3 walks each."""
    root = tmp_path_factory.mktemp("own") / "scans"
    for number, subject in enumerate(["5000", "5001", "5002", "5004", "5005", "5006"]):
        (folder := root / f"person {number}").mkdir(parents=True)
        for place, walk in enumerate([w for w in tiny.train + tiny.test if w.subject == subject][:3]):
            (folder / f"walk{place}.pkl").write_bytes(pickle.dumps(walk.source.read("points")))
    return root


@pytest.fixture(scope="session")
def frames():
    """One dense walk of 20 or more frames."""
    walks = (walk.source.read("points") for walk in gait.simulated().test if walk.view == "090-near")
    return next(walk for walk in walks if len(walk) >= 24)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty folder: (exit status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        return cli.main([str(word) for word in words]), *capsys.readouterr()

    return run
