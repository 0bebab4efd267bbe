import pimc
import pytest
from support import CALIBRATION, DIGITS, EDGE


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def digits():
    return pimc.compile(DIGITS, calibrate=CALIBRATION, **EDGE)
