"""Studies on the executors of `concurrent.futures` and of Dask."""

import os
import shutil
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pimc
import pytest
from distributed import Client, LocalCluster
from support import CALIBRATION, DIGITS, IMAGES, LABELS, RESNET, TINY

STUDY = {
    "chip": "reram-edge",
    "cores": [2, 4],
    "set": {"adc_resolution": [4, 6]},
    "effort": "low",
    "calibrate": np.load(CALIBRATION),
    "input": np.load(IMAGES)[:50],
    "labels": np.load(LABELS)[:50],
    "device": {"programming_variation": 0.05},
}


@pytest.fixture(scope="module")
def expected():
    rows = pimc.sweep(DIGITS, **STUDY)
    assert [row["status"] for row in rows] == ["ok"] * 4
    return rows


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_the_standard_executors_give_the_same_rows(kind, expected):
    with kind(2) as executor:
        assert pimc.sweep(DIGITS, executor=executor, **STUDY) == expected


def test_a_dask_cluster_gives_the_same_rows_and_runs_a_policy(expected):
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **local) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        assert pimc.sweep(DIGITS, executor=executor, **STUDY) == expected
        keywords = {"cores": [2, 3], "policy": lambda _: {"conv1": 2}}
        assert pimc.sweep(DIGITS, executor=executor, **keywords) == pimc.sweep(DIGITS, **keywords)
        assert len(client.run(os.getpid)) == 2


class Elsewhere(Executor):
    """Runs each task at once, while the study's folders are out of sight."""

    def __init__(self, folders):
        self.folders = folders
        self.tasks_with_files = 0

    def submit(self, function, *arguments):
        self.tasks_with_files += any(isinstance(one, list) for one in arguments)
        future = Future()
        hidden = self.folders()
        for folder in hidden:
            folder.rename(f"{folder}.hidden")
        try:
            future.set_result(function(*arguments))
        finally:
            for folder in hidden:
                Path(f"{folder}.hidden").rename(folder)
        return future


@pytest.fixture
def elsewhere(monkeypatch):
    for folder in ("tmp", "models"):
        os.mkdir(folder)
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    of_study = []

    def folders():
        # What appears later is the worker's own.
        of_study[:] = of_study or [Path("models"), *Path("tmp").iterdir()]
        return of_study

    return Elsewhere(folders)


def test_a_worker_that_shares_no_files_is_sent_them_once(elsewhere, expected):
    onnx.save(onnx.load(DIGITS), "models/digits.onnx", save_as_external_data=True, location="w")
    assert pimc.sweep("models/digits.onnx", executor=elsewhere, jobs=1, **STUDY) == expected
    assert elsewhere.tasks_with_files == 1


def test_a_check_sends_its_models_too(elsewhere):
    shutil.copy(TINY, "models")
    shutil.copy(DIGITS, "models")
    checked = pimc.check("models", executor=elsewhere, verify=True)
    assert [model["status"] for model in checked["models"]] == ["ok", "ok"]
    assert elsewhere.tasks_with_files == 2


def die_on_three_cores(problem):
    return os._exit(1) if len(problem.cores) == 3 else {}


def test_a_broken_executor_loses_no_finished_point():
    with ProcessPoolExecutor(1) as executor, pytest.warns(pimc.Notice, match="2 points failed"):
        rows = pimc.sweep(
            TINY, cores=[2, 3, 4], policy=die_on_three_cores, executor=executor, jobs=1
        )
    assert [row["status"] for row in rows] == ["ok", "system_error", "system_error"]
    assert "BrokenProcessPool" in rows[1]["message"]


def test_an_interrupted_sweep_stops_the_threads_of_its_executor():
    ended = []

    class Interrupted(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            if ended:
                raise KeyboardInterrupt
            ended.append(super().submit(function, *arguments))
            while not (ended[0].running() or ended[0].done()):
                pass
            return ended[0]

    with Interrupted(1) as executor, pytest.raises(KeyboardInterrupt):
        pimc.sweep(RESNET, random_weights=True, cores=[32, 48], effort="high", executor=executor)
    assert ended[0].result() is None
