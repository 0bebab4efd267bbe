"""Every flag of the command line is a keyword that does the same."""

import inspect
import json
import re
import shlex
import shutil
import typing
from pathlib import Path

import numpy as np
import pimc
import pytest
from support import (
    DECODER,
    DIGITS,
    IMAGES,
    LABELS,
    LSTM,
    MODELS,
    TINY,
    command,
)

FUNCTIONS = {
    "": pimc.compile,
    "run": pimc.Bundle.run,
    "verify": pimc.Bundle.verify,
    "inspect": pimc.Bundle.inspect,
    "time": pimc.Bundle.time,
    "report": pimc.Bundle.html,
    "diff": pimc.diff,
    "estimate": pimc.estimate,
    "generate": pimc.generate,
    "sweep": pimc.sweep,
    "check": pimc.check,
    "chips": pimc.chips,
    "ops": pimc.ops,
    "fill": pimc.fill,
}


def flags_in_help(name):
    text = command(*name.split(), "--help").stdout
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", text, re.MULTILINE))
    return {flag.replace("-", "_") for flag in flags - {"help", "version", "json"}}


def test_every_command_has_a_function():
    listing = command("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = set(re.findall(r"^  (\w+)", listing, re.MULTILINE))
    assert names - {"help", "completions"} == set(FUNCTIONS) - {""}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_flag_is_a_keyword_with_a_type(name):
    function = FUNCTIONS[name]
    flags = flags_in_help(name)
    assert flags <= set(inspect.signature(function).parameters)
    hints = typing.get_type_hints(function)
    unpacked = typing.get_args(hints.pop("flags", None))
    typed = set(unpacked[0].__annotations__) if unpacked else set()
    assert typed == flags - set(hints)
    assert all(flag in function.__doc__ for flag in typed)


# Each case has its flags, and the keywords that must give the same. `files` makes `x.npy` and the
# like. A case that starts with "!" has an effect that no result of a passing call shows.

X = np.load(IMAGES)[:40]
Y = np.load(LABELS)[:40]
STEPS = np.linspace(-1, 1, 15, dtype=np.float32).reshape(3, 1, 1, 5)
STATE = {"h0": np.full((1, 1, 8), 0.5), "c0": np.full((1, 1, 8), -0.5)}
NOISY = {"programming_variation": 0.2}
PINS = {"layers": {"conv1": {"copies": 2}}}
SHAPES = {"input_ids": (1, 2), "position_ids": (1, 2), "attention_mask": (1, 5)}
SHAPE_FLAGS = " ".join(f"--input-shape {name}=1x{shape[1]}" for name, shape in SHAPES.items())
WEIGHTLESS = MODELS / "zoo/squeezenet1_1.onnx"

LOADING = [
    (DECODER, "--dim T=2 --dim P=3", {"dim": {"T": 2, "P": 3}}),
    (DECODER, f"--dim P=3 {SHAPE_FLAGS}", {"dim": {"P": 3}, "input_shape": SHAPES}),
    (LSTM, "--input-value h0=0", {"input_value": {"h0": False}}),
    (LSTM, "--state auto", {"state": "auto"}),
    (LSTM, "--state h0=hn", {"state": {"h0": "hn"}}),
    (
        DECODER,
        "--dim T=2 --dim P=3 --state auto --last-scores",
        {"dim": {"T": 2, "P": 3}, "state": "auto", "last_scores": True},
    ),
    (WEIGHTLESS, "--random-weights --effort low", {"random_weights": True, "effort": "low"}),
    (DIGITS, "--calibrate x.npy", {"calibrate": X}),
    (DIGITS, "--calibrate x.npy --weight-bits 4", {"calibrate": X, "weight_bits": 4}),
    (
        DIGITS,
        "--calibrate x.npy --weight-bits 4 --weight-group 72",
        {"calibrate": X, "weight_bits": 4, "weight_group": 72},
    ),
    (DIGITS, "--chip reram-edge --numerics ideal", {"chip": "reram-edge", "numerics": "ideal"}),
]
CHIP = [
    (DIGITS, "--chip chip.json", {"chip": pimc.chips("sram-edge", cores=4)}),
    (DIGITS, "--cores 3", {"cores": np.int64(3)}),
    (DIGITS, "--xbar 64", {"xbar": 64.0}),
    (DIGITS, "--xbars-per-core 2", {"xbars_per_core": 2}),
    (DIGITS, "--local-memory 4KiB", {"local_memory": 4096}),
    (DIGITS, "--set rob_size=1 --set vector_width=4", {"set": {"rob_size": 1, "vector_width": 4}}),
    (DIGITS, "--cores 2 --chips 2", {"cores": 2, "chips": 2}),
    (
        DIGITS,
        "--chip sram-edge --cores 1 --xbars-per-core 4 --batch 3",
        {"chip": "sram-edge", "cores": 1, "xbars_per_core": 4, "batch": 3},
    ),
]
COMPILATION = [
    (DIGITS, "--cores 4 --objective throughput", {"cores": 4, "objective": "throughput"}),
    (DIGITS, "--cores 4 --replication none", {"cores": 4, "replication": "none"}),
    (DIGITS, "!--depthwise vector", {"depthwise": "vector"}),
    (
        DIGITS,
        "--chip reram-edge --cores 4 --max-layout-loss 20",
        {"chip": "reram-edge", "cores": 4, "max_layout_loss": 20},
    ),
    (DIGITS, "--bits 4", {"bits": 4}),
    (DIGITS, "--mapping pins.json", {"mapping": PINS}),
    (
        DIGITS,
        "--cores 4 --without placement,pipelining",
        {"cores": 4, "without": ["placement", "pipelining"]},
    ),
]
SHARED = LOADING + CHIP + COMPILATION
COMPARISON = [
    (DIGITS, "--verify --tolerance 0", {"verify": True, "tolerance": 0}),
    (DIGITS, "!--verify --seed 3", {"verify": True, "seed": 3}),
    (DIGITS, "--verify --input wrong.npy", {"verify": True, "input": "wrong.npy"}),
    (
        DIGITS,
        "--calibrate x.npy --verify --min-snr 90",
        {"calibrate": X, "verify": True, "min_snr": 90},
    ),
]
SCORING = [
    (
        DIGITS,
        "--calibrate x.npy --input x.npy --labels y.npy --device noisy.json --trials 2 --seed 5",
        {"calibrate": X, "input": X, "labels": Y, "device": NOISY, "trials": 2, "seed": 5},
    ),
    (
        DIGITS,
        "--input x.npy --labels y.npy --metric top5",
        {"input": X, "labels": Y, "metric": "top5"},
    ),
    (DIGITS, "--flags-file models.flags", {"flags_file": "models.flags"}),
    (DIGITS, "!--jobs 1", {"jobs": 1}),
]
IDS = np.arange(1, 7)
SHORT = {"prompt": [1, 2, 3], "tokens": 4}
FAILING_BASELINE = "--cores 1 --baseline base.json"
AGAINST_BASELINE = {"cores": 1, "baseline": "base.json"}
CASES = {
    "": [
        *SHARED,
        *COMPARISON,
        (DIGITS, "--xbar 64x32", {"xbar": (64, 32)}),
        (DIGITS, "--set xbar_size=[64,32]", {"set": {"xbar_size": [64, 32]}}),
        (
            DIGITS,
            "--output out/b --emit graph,mapping",
            {"output": "out/b", "emit": ["graph", "mapping"]},
        ),
    ],
    "estimate": SHARED,
    "generate": [
        ("lm", "--text 'w3 w7' --chat --tokens 3", {"text": "w3 w7", "chat": True, "tokens": 3}),
        (
            "lm",
            "--prompt 1,2,3 --tokens 4 --chunk 2 --sequences 1 --ignore-end --output out/kept",
            {**SHORT, "chunk": 2, "sequences": 1, "ignore_end": True, "output": "out/kept"},
        ),
        (
            "lm",
            "--prompt 1,2,3 --tokens 4 --temperature 2 --top-k 9 --top-p 0.9 --seed 3",
            {**SHORT, "temperature": 2, "top_k": 9, "top_p": 0.9, "seed": 3},
        ),
        (
            "lm",
            "--input ids.npy --tokens 4 --verify --tolerance 0.01 --state auto --last-scores",
            {"input": IDS, "tokens": 4, "verify": True, "tolerance": 0.01}
            | {"state": "auto", "last_scores": True},
        ),
        (
            "lm",
            "--prompt 1,2,3 --tokens 4 --calibrate ids.npy --weight-bits 6 --weight-group 16 "
            "--device noisy.json",
            {**SHORT, "calibrate": IDS, "weight_bits": 6, "weight_group": 16, "device": NOISY},
        ),
        (
            "lm",
            "--prompt 1,2,3 --tokens 4 --numerics int8 --exact --verify --min-snr 1",
            {**SHORT, "numerics": "int8", "exact": True, "verify": True, "min_snr": 1},
        ),
        (
            "lm",
            "--prompt-length 4 --every-block --random-weights --dim P=70 --chips 2 --batch 1",
            {"prompt_length": 4, "every_block": True, "random_weights": True}
            | {"dim": {"P": 70}, "chips": 2, "batch": 1},
        ),
        (
            "lm",
            "--prompt-length 1 --input-value position_ids=0 --mapping none.json --bits 4",
            {"prompt_length": 1, "input_value": {"position_ids": 0}}
            | {"mapping": {"layers": {}}, "bits": 4},
        ),
        (
            "lm",
            "--prompt-length 4 --chip reram-edge --cores 4 --xbar 64 --xbars-per-core 16 "
            "--local-memory 64KiB --set rob_size=4 --objective energy --replication none "
            "--effort low --depthwise vector --max-layout-loss 3 --without placement",
            {"prompt_length": 4, "chip": "reram-edge", "cores": 4, "xbar": 64}
            | {"xbars_per_core": 16, "local_memory": "64KiB", "set": {"rob_size": 4}}
            | {"objective": "energy", "replication": "none", "effort": "low"}
            | {"depthwise": "vector", "max_layout_loss": 3, "without": "placement"},
        ),
        (
            "lm",
            "!--prompt-length 1 --input-shape input_ids=1x1",
            {"prompt_length": 1, "input_shape": {"input_ids": (1, 1)}},
        ),
    ],
    "sweep": [
        *SHARED,
        *SCORING,
        (DIGITS, "--calibrate x.npy --min-snr 90", {"calibrate": X, "min_snr": 90}),
        (DIGITS, "--cores 1,2 --xbar 64,128x32", {"cores": range(1, 3), "xbar": [64, (128, 32)]}),
        (DIGITS, "--set rob_size=1,4", {"set": {"rob_size": np.array([1, 4])}}),
        (DECODER, "--dim T=1 --dim P=3,4", {"dim": {"T": 1, "P": [3, 4]}}),
        (
            DIGITS,
            "--cores 1,2 --xbars-per-core 32,16 --together cores,xbars-per-core",
            {"cores": [1, 2], "xbars_per_core": [32, 16], "together": ["cores", "xbars_per_core"]},
        ),
        (DIGITS, "--cores 1,2,3 --shard 2/2", {"cores": [1, 2, 3], "shard": (2, 2)}),
        (DIGITS, "--csv out/a.csv", {"csv": "out/a.csv"}),
        (DIGITS, "--html out/a.html", {"html": "out/a.html"}),
        (DIGITS, "--resume out/kept.jsonl", {"resume": "out/kept.jsonl"}),
        ([], "--merge shard.json", {"merge": ["shard.json"]}),
    ],
    "check": [
        *SHARED,
        *COMPARISON,
        *SCORING,
        (DIGITS, "--junit out/a.xml", {"junit": "out/a.xml"}),
        (DIGITS, "--save-baseline out/a.json", {"save_baseline": "out/a.json"}),
        (DIGITS, FAILING_BASELINE, AGAINST_BASELINE),
        (
            DIGITS,
            f"{FAILING_BASELINE} --max-regression 900 --max-accuracy-drop 1 --max-snr-drop 2",
            {**AGAINST_BASELINE, "max_regression": 900, "max_accuracy_drop": 1, "max_snr_drop": 2},
        ),
        (
            TINY,
            "--cores 4 --baseline base.json --fail-on-missing",
            {"cores": 4, "baseline": "base.json", "fail_on_missing": True},
        ),
        (
            DIGITS,
            "--input x.npy --labels zeros.npy --min-accuracy 90",
            {"input": X, "labels": 0 * Y, "min_accuracy": 90},
        ),
    ],
    "run": [
        ("edge", "--input x.npy --output out/y.npz", {"input": X, "output": "out/y.npz"}),
        ("edge", "--input x.npy --dump-tensor conv1", {"input": X, "dump_tensor": ["conv1"]}),
        ("edge", "--input x.npy --labels y.npy --exact", {"input": X, "labels": Y, "exact": True}),
        (
            "edge",
            "--input x.npy --device noisy.json --trials 2 --seed 5",
            {"input": X, "device": NOISY, "trials": 2, "seed": 5},
        ),
        ("edge", "--input x.npy --metric snr", {"input": X, "metric": "snr"}),
        (
            "edge",
            "!--input x.npy --metric snr --tokenizer chip.json",
            {"input": X, "metric": "snr", "tokenizer": "chip.json"},
        ),
        ("edge", "--input x.npy --min-snr 900", {"input": X, "min_snr": 900}),
        (
            "stream",
            "--input steps.npy --state state.npz --save-state out/next.npz",
            {"input": STEPS, "state": STATE, "save_state": "out/next.npz"},
        ),
        (
            "decoder",
            "--prompt 1,2 --generate 9 --sliding-window",
            {"prompt": [1, 2], "generate": 9, "sliding_window": True},
        ),
    ],
    "verify": [
        ("plain", "--tolerance 0", {"tolerance": 0}),
        ("plain", "--seed 3", {"seed": 3}),
        ("plain", "--input x.npy", {"input": X}),
        ("edge", "--min-snr 90", {"min_snr": 90}),
        ("edge", "!--calibrate x.npy --weight-bits 8", {"calibrate": X, "weight_bits": 8}),
        ("edge", "--weight-group 3", {"weight_group": 3}),
        ("edge", "--numerics ideal", {"numerics": "ideal"}),
        ("plain", "--input-shape image=2x1x8x8", {"input_shape": {"image": [2, 1, 8, 8]}}),
        ("plain", "--input-value image=1", {"input_value": {"image": 1}}),
        ("plain", "!--random-weights=3", {"random_weights": 3}),
        ("decoder", "!--state auto --dim T=1", {"state": "auto", "dim": {"T": 1}}),
        ("decoder", "!--last-scores", {"last_scores": True}),
    ],
    "time": [
        ("plain", "--model pimsim-nn", {"model": "pimsim-nn"}),
        ("edge", "--all", {"all": True}),
        ("plain", "--trace out/trace.json", {"trace": "out/trace.json"}),
        ("plain", "--chip reference", {"chip": "reference"}),
        ("plain", "--set rob_size=1", {"set": {"rob_size": 1}}),
    ],
    "inspect": [("edge", "--core 1", {"core": 1})],
    "report": [("plain", "--output out/page.html", {"output": "out/page.html"})],
    "diff": [("plain", "--all", {"all": True})],
    "chips": [
        ([], "!--chip puma", {"chip": "puma"}),
        ("puma", "--output out/chip", {"output": "out/chip"}),
        (
            "reram-edge",
            "--cores 4 --xbar 64 --xbars-per-core 2 --local-memory 4KiB --set rob_size=1",
            {
                "cores": 4,
                "xbar": 64,
                "xbars_per_core": 2,
                "local_memory": "4KiB",
                "set": {"rob_size": 1},
            },
        ),
        (
            "reram-edge",
            "--peak --bits 4 --input-bits 2 --drive 0.5 --conductance 0.25",
            {"peak": True, "bits": 4, "input_bits": 2, "drive": 0.5, "conductance": 0.25},
        ),
    ],
    "ops": [([], "!", {})],
    "fill": [(WEIGHTLESS, "--output out/m.onnx --seed 4", {"output": "out/m.onnx", "seed": 4})],
}
BUNDLES = {
    "plain": (DIGITS, {"cores": 2}),
    "edge": (DIGITS, {"chip": "reram-edge", "cores": 4, "calibrate": X}),
    "stream": (LSTM, {"state": "auto"}),
    "decoder": (DECODER, {"state": "auto", "dim": {"T": 1, "P": 6}}),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_cases_try_every_flag(name):
    assert {keyword for *_, keywords in CASES[name] for keyword in keywords} == flags_in_help(name)


def write_language_model(folder):
    folder.mkdir()
    shutil.copy(DECODER, folder / "model.onnx")
    words = {f"w{number}": number for number in range(40)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": words, "unk_token": "w0"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text("w1 {{ messages[0].content }} w2")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    arrays = {"x": X, "y": Y, "zeros": 0 * Y, "steps": STEPS, "wrong": np.zeros(3)}
    for name, array in arrays.items():
        np.save(folder / name, array)
    np.save(folder / "ids", IDS)
    write_language_model(folder / "lm")
    np.savez(folder / "state", **STATE)
    shard = pimc.sweep(DIGITS, cores=[1, 2]).json
    objects = {"noisy": NOISY, "pins": PINS, "none": {"layers": {}}, "shard": shard}
    for name, value in objects.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    (folder / "chip.json").write_text(command("chips", "sram-edge", "--cores", 4).stdout)
    (folder / "models.flags").write_text(f"{DIGITS} --bits 4")
    pimc.check([DIGITS, TINY], cores=4, save_baseline=folder / "base.json")
    for name, (model, keywords) in BUNDLES.items():
        pimc.compile(model, output=folder / name, **keywords)
    return folder


def operands(name, subject):
    if name == "verify":
        return [BUNDLES[subject][0], subject]
    if name == "diff":
        return [subject, subject]
    return subject if isinstance(subject, list) else [subject]


def from_command_line(name, subject, flags):
    """Its exit status, and its results: JSON where it has some, and otherwise text."""
    prints_text = name in ("report", "fill", "run") or "--all" in flags
    words = [*name.split(), *operands(name, subject), *shlex.split(flags)]
    if name == "run" and "--output" not in flags:
        words += ["--output", "y.npz"]
    if not prints_text and (name != "chips" or "--peak" in flags):
        words.append("--json")
    done = command(*words, check=False)
    # That command prints only the path of its page.
    if not done.stdout or name == "report":
        return done.returncode, None
    if name == "run":
        arrays = np.load(words[words.index("--output") + 1])
        return done.returncode, (done.stdout.strip(), {k: v.tolist() for k, v in arrays.items()})
    return done.returncode, done.stdout.strip() if prints_text else json.loads(done.stdout)


def from_python(name, subject, keywords):
    arguments = operands(name, subject)
    if name in ("run", "verify", "time", "inspect", "report"):
        arguments = [pimc.load(subject), *arguments[:-1]]
    try:
        status, result = 0, FUNCTIONS[name](*arguments, **keywords)
    except pimc.Error as error:
        status, result = error.exit_status, error.result
    if isinstance(result, pimc.Outputs):
        return status, (str(result).strip(), {k: v.tolist() for k, v in result.items()})
    if isinstance(result, pimc.Bundle | pimc.Sweep):
        return status, result.report if name == "" else result.json
    return status, str(result).strip() if "all" in keywords else result


def observed(outcome):
    """With the files in `out`, which then go, and less what depends on the clock or on paths."""
    status, result = outcome
    if isinstance(result, dict) and "points" in result:
        result = [{**point, "command": None, "chip": None} for point in result["points"]]
    if isinstance(result, dict) and "models" in result:
        result = [{**model, "seconds": None, "message": None} for model in result["models"]]
    written = {}
    for file in filter(Path.is_file, Path("out").rglob("*")):
        has_times = file.name in ("a.xml", "a.json", "kept.jsonl")
        written[file] = None if has_times else file.read_bytes()
    shutil.rmtree("out", ignore_errors=True)
    return status, result, written


@pytest.mark.parametrize(
    ("name", "subject", "flags", "keywords"),
    [
        pytest.param(name, *case, id=f"{name} {case[1]}")
        for name, cases in CASES.items()
        for case in cases
    ],
)
def test_keywords_give_what_their_flags_do(name, subject, flags, keywords, files, monkeypatch):
    monkeypatch.chdir(files)
    expected = observed(from_command_line(name, subject, flags.lstrip("!")))
    assert observed(from_python(name, subject, keywords)) == expected
    status, result, written = expected
    assert result or written or (status and name in ("run", "verify", "generate"))
    if not flags.startswith("!"):
        assert observed(from_command_line(name, subject, "")) != expected
