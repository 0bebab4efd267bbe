"""The repository's models, and the installed command."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "models"
FIXTURES = ROOT / "tests/fixtures"
TINY = MODELS / "tiny.onnx"
DIGITS = MODELS / "digits.onnx"
CALIBRATION = MODELS / "digits-calibration.npy"
IMAGES = MODELS / "digits-images.npy"
LABELS = MODELS / "digits-labels.npy"
DECODER = FIXTURES / "decoder.onnx"
LSTM = FIXTURES / "lstm.onnx"
RESNET = MODELS / "peer/resnet18.onnx"

EDGE = {"chip": "reram-edge", "cores": 4, "effort": "low"}


def command(*words, check=True):
    line = [sys.executable, "-m", "pimc", *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def printed_json(*words):
    return json.loads(command(*words, "--json").stdout)


def script(text, *arguments):
    """Starts a program of its own, whose output is piped."""
    line = [sys.executable, "-c", text, *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
