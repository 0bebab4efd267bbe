"""Models, chips and arrays in memory give what their files do."""

import gc
import json
import pickle
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import onnx
import pimc
import pytest
from support import CALIBRATION, DECODER, DIGITS, EDGE, FIXTURES, IMAGES, LSTM, MODELS, TINY

X = np.load(IMAGES)[:6]
WHOLE = (X * 16).round()


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = array
    return records["value"]


FORMS = {
    **{kind: WHOLE.astype(kind) for kind in "f2 f8 g >f4 i1 i2 >i4 i8 u1 u2 u4 u8".split()},
    "fortran": np.asfortranarray(WHOLE),
    "reversed": WHOLE[::-1, ..., ::-1].copy()[::-1, ..., ::-1],
    "strided": np.repeat(WHOLE, 3, axis=-1)[..., ::3],
    "unaligned": unaligned(WHOLE),
    "field": field_of_records(WHOLE),
    "list": WHOLE.tolist(),
    "list of arrays": list(WHOLE),
    "named": {"image": WHOLE, "other": np.zeros(2)},
}


@pytest.fixture(scope="module")
def plain():
    return pimc.compile(DIGITS)


@pytest.mark.parametrize("form", FORMS)
def test_any_array_gives_what_its_file_does(plain, form):
    np.save("x.npy", WHOLE)
    expected = plain.run("x.npy")["logits"]
    assert len(np.unique(expected)) == 60
    np.testing.assert_array_equal(plain.run(FORMS[form])["logits"], expected)


def test_booleans_and_broadcasts_are_arrays_too(plain):
    ones = plain.run(np.ones((2, 1, 8, 8), np.float32))["logits"]
    np.testing.assert_array_equal(plain.run(np.broadcast_to(True, (2, 1, 8, 8)))["logits"], ones)


def test_numpy_makes_no_copy_of_an_input_or_an_output(plain):
    images = np.asfortranarray(np.zeros((2000, 1, 8, 8)))
    plain.run(X)
    tracemalloc.start()
    outputs = plain.run(images)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < outputs["logits"].nbytes < images.nbytes


@pytest.mark.parametrize("form", [onnx.load, lambda path: path.read_bytes(), pimc.Model])
def test_a_model_in_memory_compiles_as_its_file_and_verifies(form, plain):
    bundle = pimc.compile(form(DIGITS))
    assert {**bundle.report, "model": "digits"} == plain.report
    assert bundle.verify() == plain.verify()


def test_a_model_in_memory_cannot_have_external_data():
    onnx.save(onnx.load(TINY), "m.onnx", save_as_external_data=True, location="w.bin")
    with pytest.raises(pimc.InvalidInput, match="w.bin.*in memory has no folder"):
        pimc.compile(onnx.load("m.onnx", load_external_data=False))


def test_a_loaded_model_keeps_its_keywords(digits):
    model = pimc.Model(DIGITS, calibrate=np.load(CALIBRATION))
    assert pimc.compile(model, **EDGE).report == digits.report
    assert pimc.compile(pickle.loads(pickle.dumps(model)), **EDGE).report == digits.report
    (row,) = pimc.sweep(model, **EDGE)
    assert row["chip_snr_db"] == digits.report["fidelity"][0]["chip_snr_db"]
    with pytest.raises(pimc.UsageError, match="loaded already"):
        pimc.compile(model, weight_bits=4)
    with pytest.raises(pimc.UsageError, match="has its own calibrate"):
        pimc.sweep(model, calibrate=X)


def test_each_loaded_model_of_a_sweep_is_as_it_was_loaded():
    samples = X.copy()
    narrow = pimc.Model(DIGITS, calibrate=samples, weight_bits=4)
    samples *= 255
    rows = pimc.sweep([narrow, pimc.Model(TINY, calibrate=None)])
    assert [(row["numerics"], row["bits"]) for row in rows[:2]] == [("int8", 4), ("ideal", 8)]
    assert rows[0]["chip_snr_db"] == pimc.compile(narrow).report["fidelity"][0]["chip_snr_db"]


@pytest.mark.parametrize("use", [pimc.estimate, pimc.sweep, pickle.dumps])
def test_a_loaded_model_is_refused_once_its_file_has_changed(use):
    Path("m.onnx").write_bytes(DIGITS.read_bytes())
    model = pimc.Model("m.onnx")
    Path("m.onnx").write_bytes(TINY.read_bytes())
    with pytest.raises(pimc.InvalidInput, match="make a new pimc.Model"):
        use(model)


def test_a_model_in_memory_hides_no_preset_and_no_file():
    model = onnx.load(DIGITS)
    model.graph.name = "puma"
    assert pimc.estimate(model, chip="puma") == pimc.estimate(DIGITS, chip="puma")
    Path("model").write_bytes(TINY.read_bytes())
    rows = pimc.sweep([bytearray(DIGITS.read_bytes()), "model"])
    assert [row["model"] for row in rows[:2]] == ["model 2", "model"]


def test_a_bundle_is_refused_once_its_folder_holds_another():
    first = pimc.compile(DIGITS, output="b")
    pimc.compile(TINY, output="b")
    with pytest.raises(pimc.InvalidInput, match="replaced"):
        first.time()
    assert pimc.load(pimc.compile(TINY)).time() == pimc.load("b").time()


def test_sweeps_merge_as_their_files_do():
    shards = [pimc.sweep(TINY, cores=[1, 2, 3], shard=(part, 2)) for part in (1, 2)]
    assert pimc.sweep(merge=shards) == pimc.sweep(TINY, cores=[1, 2, 3])


def test_a_bundle_remembers_the_seed_of_its_weights():
    weightless = MODELS / "zoo/bert_mini.onnx"
    bundle = pimc.compile(weightless, random_weights=5, effort="low")
    assert bundle.verify(tolerance=1e-3)["error"] < 1e-3


def test_an_edited_chip_is_the_chip_with_that_value_set():
    chip = pimc.chips("reram-edge", cores=4)
    chip["chip_config"]["core_config"]["matrix_config"]["adc_resolution"] = np.int8(4)
    assert "np.int8(4)" in str(chip)
    edited = pimc.estimate(DIGITS, chip=chip)
    Path("chip.json").write_text(json.dumps(chip, default=int))
    assert edited == pimc.estimate(DIGITS, chip="chip.json")
    assert edited != pimc.estimate(DIGITS, chip="reram-edge", cores=4)


def test_a_state_in_memory_goes_on_where_the_last_run_stopped():
    bundle = pimc.compile(LSTM, state="auto")
    steps = np.random.default_rng(0).normal(size=(4, 1, 1, 5))
    first = bundle.run(steps[:2], save_state=True)
    rest = bundle.run(steps[2:], state=first.state)
    np.testing.assert_array_equal(rest["y"], bundle.run(steps)["y"][2:])
    assert not list(Path().iterdir())


def test_a_generation_goes_on_from_its_state():
    bundle = pimc.compile(DECODER, state="auto", dim={"T": 1, "P": 12})
    first = bundle.run(prompt=[1, 2], generate=3, save_state=True)
    rest = bundle.run(prompt=[7], generate=2, state=first.state)
    whole = bundle.run(prompt=[1, 2, *first["tokens"], 7], generate=2)
    assert rest["tokens"].tolist() == whole["tokens"].tolist()


def test_a_temporary_bundle_goes_with_its_object_and_a_saved_one_stays():
    bundle = pimc.compile(TINY, chips=2, cores=2, emit="graph")
    folder, report = bundle.path, bundle.report
    saved = bundle.save("kept.pimc")
    del bundle
    gc.collect()
    assert not folder.exists()
    assert pimc.load("kept.pimc").report == report
    assert saved.verify() == pimc.load("kept.pimc").verify(TINY)
    assert list(Path("kept.pimc").rglob("graph.txt"))


def test_saving_replaces_only_a_bundle_and_keeps_what_the_user_added(plain):
    saved = pimc.compile(TINY, output="b")
    Path("b/notes.txt").write_text("mine")
    saved.save("b")
    assert saved.time()
    plain.save("b")
    assert pimc.load("b").report == plain.report
    assert Path("b/notes.txt").read_text() == "mine"
    with pytest.raises(pimc.InvalidInput, match="not a bundle"):
        plain.save(".")
    with pytest.raises(pimc.InvalidInput, match="not a bundle"):
        pimc.Bundle(".").save("b")


def test_a_bundle_outlives_a_change_of_folder(monkeypatch):
    Path("m.onnx").write_bytes(TINY.read_bytes())
    bundle = pimc.compile("m.onnx", output="b")
    monkeypatch.chdir("b")
    assert bundle.verify()["error"] < 1e-4


@pytest.mark.parametrize("report", sorted(FIXTURES.glob("format-[12]/**/report.json")), ids=str)
def test_a_bundle_of_an_earlier_release_loads_and_saves(report):
    bundle = pimc.load(report.parent)
    assert bundle.layers and bundle.cores
    assert bundle.save("copy").time() == bundle.time()


def test_a_sweep_of_things_in_memory_resumes_and_notices_a_change():
    def swept(samples):
        with warnings.catch_warnings(record=True, action="always") as notices:
            keywords = {"chip": pimc.chips("reram-edge"), "cores": [2, 4], "effort": "low"}
            rows = pimc.sweep(onnx.load(DIGITS), calibrate=samples, resume="kept", **keywords)
        return rows, " ".join(str(notice.message) for notice in notices)

    first, _ = swept(X)
    assert [(row["status"], row["command"]) for row in first] == [("ok", "")] * 2
    again, said = swept(X.copy())
    assert again == first and "has 2 of the 2 points" in said
    _, said = swept(2 * X)
    assert "has 0 of the 2 points" in said


def test_errors_name_what_was_given_and_no_temporary_file():
    with pytest.raises(pimc.UsageError, match="<calibrate>: input image has shape") as caught:
        pimc.sweep(DIGITS, calibrate=np.zeros(3))
    assert ".pimc-" not in str(caught.value)
