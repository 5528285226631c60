import shutil

import pytest

from hetmatch_tf.train import workers
from tests.pipeline import support
from tests.pipeline.stub_job import StubJob


@pytest.fixture(scope="session")
def first_logs_directory(shared_directory):
    """The logs of the first run. Read only."""
    return support.build_first_logs(shared_directory)


@pytest.fixture(scope="session")
def second_logs_directory(shared_directory):
    """The first logs, with later rows and new ads added. Read only."""
    return support.build_second_logs(shared_directory)


@pytest.fixture(scope="session")
def first_run_directory(shared_directory):
    """The output directory after a run on the first logs. Read only."""
    return support.build_first_run(shared_directory)


@pytest.fixture(scope="session")
def second_run_directory(shared_directory):
    """The same directory after an uninterrupted run on the second logs. Read only."""
    return support.build_second_run(shared_directory)


@pytest.fixture
def output_directory(first_run_directory, tmp_path):
    """A writable copy of the first run's output directory."""
    return shutil.copytree(first_run_directory, tmp_path / "out")


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A `StubJob` that has not run yet."""
    support.install_stub_builders(monkeypatch)
    return StubJob(tmp_path)


@pytest.fixture
def training_guard(monkeypatch):
    """Fails the test if it trains the towers or the ranker."""
    monkeypatch.setattr(workers, "run_training", lambda *_: pytest.fail("The towers were trained."))
    monkeypatch.setattr(
        "hetmatch_tf.rank.stage.fit_ranking", lambda *_: pytest.fail("The ranker was trained.")
    )
