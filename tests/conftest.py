import os
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@contextmanager
def skipped_without_detectron2():
    """The wheel is also tested on a Python for which Detectron2 has no build."""
    try:
        yield
    except (ImportError, pytest.Collector.CollectError) as error:
        missing = {getattr(cause, "name", None) for cause in (error, error.__cause__)}
        if "detectron2" in missing and not find_spec("detectron2"):
            pytest.skip("Detectron2 is not installed", allow_module_level=True)
        raise


class Module(pytest.Module):
    def collect(self):
        with skipped_without_detectron2():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skipped_without_detectron2():
        return (yield)


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos, annotations and reference results."""
    folder = os.environ.get("HOI_D2_TEST_DATA")
    if not folder:
        pytest.skip("HOI_D2_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOI_D2_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def networks(tmp_path_factory):
    """A folder with tiny random "detr", "siglip", "dino", "timm" and "owl" models."""
    import tiny

    folder = tmp_path_factory.mktemp("networks")
    tiny.write_networks(folder)
    return folder


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """Registers "tiny_train" and "tiny_val". Gives the options that do so for train_net.py."""
    import tiny

    from hoi_d2 import register_hoi_dataset

    folder = tmp_path_factory.mktemp("toy")
    arguments = []
    for seed, (name, count) in enumerate((("tiny_train", 24), ("tiny_val", 9))):
        labels = tiny.write_toy_data(folder, count, seed)
        register_hoi_dataset(name, labels, folder)
        arguments += ["--dataset", name, str(labels), str(folder)]
    return arguments


@pytest.fixture(scope="session")
def edge_run(networks, toy_data, tmp_path_factory):
    """The folder of a tiny edge model, trained for a few steps."""
    import tiny

    from hoi_d2 import HOITrainer

    folder = tmp_path_factory.mktemp("edge_run")
    options = "SOLVER.MAX_ITER", 8, "MODEL.HOI.BOXES.APPEND_GROUND_TRUTH", True
    HOITrainer(tiny.edge_config(networks, *options, "OUTPUT_DIR", str(folder))).train()
    return folder


@pytest.fixture(scope="session")
def close_run(networks, toy_data, tmp_path_factory):
    """The same with the shipped models' parts: close looks, tiles, crops and free phrases."""
    import tiny

    from hoi_d2 import HOITrainer

    folder = tmp_path_factory.mktemp("close_run")
    options = "SOLVER.MAX_ITER", 8, "MODEL.HOI.BOXES.APPEND_GROUND_TRUTH", True
    options += "OUTPUT_DIR", str(folder), *tiny.close_options(networks)
    HOITrainer(tiny.edge_config(networks, *options)).train()
    return folder
