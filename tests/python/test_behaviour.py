"""Errors, warnings, signals, threads and processes."""

import multiprocessing
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pandas
import pimc
import pytest
from support import DECODER, DIGITS, IMAGES, LABELS, RESNET, TINY, command, script


def test_a_model_that_does_not_fit_says_what_it_needs():
    with pytest.raises(pimc.DoesNotFit) as caught:
        pimc.compile(TINY, cores=1, xbars_per_core=2)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.resource, error.available, error.exit_status) == ("cores", 1, 5)
    assert pimc.compile(TINY, cores=error.needed, xbars_per_core=2).report


def test_an_unknown_operator_is_unsupported():
    model = onnx.load(TINY)
    model.graph.node[1].op_type = "Frobnicate"
    with pytest.raises(pimc.Unsupported, match="Frobnicate"):
        pimc.compile(model)


def test_a_failed_comparison_keeps_the_bundle():
    with pytest.raises(pimc.CheckFailed) as caught:
        pimc.compile(TINY, verify=True, tolerance=0)
    assert caught.value.result.verify()["error"] > 0


RECURSIVE = {}
RECURSIVE["self"] = RECURSIVE


@pytest.mark.parametrize(
    ("model", "keywords", "kind", "text"),
    [
        ("missing.onnx", {}, pimc.InvalidInput, "missing.onnx"),
        ("nul\0.onnx", {}, pimc.InvalidInput, "nul"),
        ("--cores", {}, pimc.InvalidInput, "--cores"),
        (b"", {}, pimc.InvalidInput, "empty"),
        (TINY.read_bytes()[:999], {}, pimc.InvalidInput, "cut short"),
        (onnx.ModelProto(), {}, pimc.InvalidInput, "empty"),
        (None, {}, TypeError, "NoneType"),
        (DECODER, {}, pimc.UsageError, "--dim"),
        (TINY, {"core": 4}, TypeError, "did you mean 'cores'"),
        (TINY, {"cores": -1}, ValueError, "--cores"),
        (TINY, {"cores": 2.5}, ValueError, "--cores"),
        (TINY, {"cores": True}, ValueError, "--cores"),
        (TINY, {"cores": 10**30}, ValueError, "--cores"),
        (TINY, {"cores": [1, 2]}, TypeError, "cores takes one value"),
        (TINY, {"cores": object()}, TypeError, "cores takes no value"),
        (TINY, {"cores": 4, "set": {"core_cnt": 8}}, ValueError, "two values"),
        (TINY, {"verify": "no"}, TypeError, "True or False"),
        (TINY, {"objective": "speed"}, ValueError, "latency, throughput, energy"),
        (TINY, {"chip": 4}, TypeError, "chip"),
        (TINY, {"chip": {"cores": 4}}, pimc.InvalidInput, "chip_config"),
        (TINY, {"chip": RECURSIVE}, TypeError, "JSON"),
        (TINY, {"mapping": {"layers": {"nowhere": {}}}}, pimc.UsageError, "nowhere"),
        (TINY, {"calibrate": np.zeros((2, 3, 16, 16), complex)}, TypeError, "complex"),
        (TINY, {"calibrate": [[1], [1, 2]]}, TypeError, "not an array"),
        (TINY, {"calibrate": np.zeros((0, 3, 16, 16))}, pimc.InvalidInput, "empty"),
        (TINY, {"calibrate": np.full((2, 3, 16, 16), np.nan)}, pimc.Error, "NaN"),
        (TINY, {"calibrate": np.ma.masked_all((2, 3, 16, 16))}, TypeError, "masked"),
        (TINY, {"calibrate": np.broadcast_to(0.0, (2**50,))}, MemoryError, "no room"),
        (TINY, {"example": np.zeros(3)}, pimc.UsageError, "torch.nn.Module"),
        (TINY, {"policy": "balanced"}, TypeError, "replication"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_bad_input_is_an_exception_that_names_its_cause(model, keywords, kind, text):
    with pytest.raises(kind, match=text) as caught:
        pimc.compile(model, **keywords)
    assert isinstance(caught.value, pimc.Error | MemoryError)


def test_an_empty_or_ambiguous_axis_is_refused():
    with pytest.raises(pimc.UsageError, match="cores is given no values"):
        pimc.sweep(TINY, cores=[])
    with pytest.raises(pimc.UsageError, match=r"xbar=\[256, 64\] for two sizes"):
        pimc.sweep(TINY, xbar=(256, 64))
    with pytest.raises(pimc.UsageError, match="rob_size"):
        pimc.sweep(TINY, set={"rob_size": []})


def test_a_file_that_is_cut_short_during_a_compile_is_an_error():
    Path("m.onnx").write_bytes(DIGITS.read_bytes())
    program = """if True:
        import pimc
        try:
            pimc.compile("m.onnx", policy=lambda _: open("m.onnx", "w").close() or {})
        except pimc.InvalidInput as error:
            print(error)
    """
    assert "the file changed" in script(program).communicate()[0]


def test_a_notice_is_a_warning_at_the_users_line(capfd):
    chip = {**pimc.chips("reram-edge", cores=2), "colour": "red"}
    with pytest.warns(pimc.Notice, match="unknown key `colour`") as notices:
        pimc.estimate(TINY, chip=chip)
    assert [notice.filename for notice in notices if "colour" in str(notice.message)] == [__file__]
    with warnings.catch_warnings(action="error"), pytest.raises(pimc.Notice):
        pimc.compile(TINY, chip=chip)
    assert capfd.readouterr() == ("", "")


def test_a_sweep_keeps_its_rows_when_a_point_fails():
    with pytest.warns(pimc.Notice, match="1 point failed"):
        rows = pimc.sweep([TINY, DECODER], cores=[2])
    assert [row["status"] for row in rows] == ["ok", "needs_options", "incomplete"]


def test_other_threads_run_during_a_compile():
    ticks = []
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(pimc.compile, RESNET, random_weights=True, cores=32)
        while not compiling.done():
            ticks.append(time.sleep(0.001))
    assert compiling.result().report and len(ticks) > 20


def compiled(cores):
    return pimc.compile(TINY, cores=cores, effort="low")


def test_threads_get_what_one_thread_does():
    counts = [1, 2, 3, 4] * 2
    with ThreadPoolExecutor(8) as pool:
        reports = [bundle.report for bundle in pool.map(compiled, counts)]
    assert reports == [compiled(cores).report for cores in counts]


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_bundles_cross_to_and_from_other_processes(method):
    own = compiled(2)
    with multiprocessing.get_context(method).Pool(2) as pool:
        theirs = pool.apply_async(compiled, [2]).get(60)
        verdict = pool.apply_async(pimc.Bundle.verify, [own]).get(60)
    assert theirs.report == own.report
    assert theirs.verify() == verdict == own.verify()


def test_a_forked_process_leaves_its_parents_bundle():
    program = """if True:
        import os, sys, pimc
        bundle = pimc.compile(sys.argv[1])
        if os.fork() == 0:
            del bundle
            sys.exit()
        os.wait()
        print(bundle.verify()["samples"])
    """
    assert script(program, TINY).communicate()[0] == "2\n"


def test_forks_beside_a_compiling_thread_end_and_leave_no_bundle(monkeypatch):
    os.mkdir("tmp")
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    program = """if True:
        import multiprocessing, sys, threading, pimc
        kept, children, done = [], [], threading.Event()
        def keep():
            kept.append(pimc.compile(sys.argv[1]))
        def loop():
            while not done.is_set():
                pimc.compile(sys.argv[1])
        keep()
        threading.Thread(target=loop).start()
        for _ in range(40):
            children.append(multiprocessing.get_context("fork").Process(target=keep, daemon=True))
            children[-1].start()
            children[-1].join(20)
        done.set()
        print({child.exitcode for child in children})
    """
    assert script(program, DIGITS).communicate()[0] == "{0}\n"
    assert os.listdir("tmp") == []


LONG = "model, random_weights=True, chip='reram-edge', effort='high'"


@pytest.mark.parametrize("call", [f"compile({LONG}, output='b')", f"sweep({LONG}, cores=[64, 96])"])
def test_ctrl_c_stops_the_work_and_leaves_nothing(call, monkeypatch):
    os.mkdir("tmp")
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    program = f"""if True:
        import os, signal, sys, threading, pimc
        model = sys.argv[1]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            pimc.{call}
        except KeyboardInterrupt:
            print("stopped", pimc.compile(sys.argv[2]).verify()["samples"])
    """
    assert script(program, RESNET, TINY).communicate() == ("stopped 2\n", "")
    assert os.listdir() == ["tmp"] and os.listdir("tmp") == []


def test_any_exception_from_a_signal_ends_the_threads():
    def time_out(*_):
        raise TimeoutError

    def threads():
        return len(os.listdir("/proc/self/task"))

    before = threads()
    previous = signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with pytest.raises(TimeoutError):
        pimc.compile(RESNET, random_weights=True, cores=1024, effort="high")
    signal.signal(signal.SIGALRM, previous)
    for _ in range(100):
        if threads() <= before:
            return
        threading.Event().wait(0.1)
    pytest.fail("the work went on")


def test_progress_shows_on_a_terminal_and_is_cleared():
    program = """if True:
        import sys, time, pimc
        pimc.sweep(sys.argv[1], cores=[1, 2, 3], policy=lambda _: time.sleep(0.3) or {})
    """
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", program, TINY], stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "sweeping [" in shown and "/3 jobs" in shown
    assert shown.endswith(" \r")
    assert script(program, TINY).communicate() == ("", "")


def test_layers_cores_and_points_go_into_data_frames(digits):
    totals = digits.report["totals"]
    for rows in (digits.layers, digits.cores):
        frame = pandas.DataFrame(rows)
        assert frame.crossbars.sum() == totals["crossbars"]
        assert frame.instructions.sum() == totals["instructions"]

    scored = {"calibrate": IMAGES, "input": IMAGES, "labels": LABELS, "effort": "low"}
    rows = pimc.sweep(DIGITS, chip="reram-edge", cores=2, set={"adc_resolution": [4, 6]}, **scored)
    frame = pandas.DataFrame(rows)
    Path("rows.csv").write_text(rows.csv)
    read = pandas.read_csv("rows.csv")
    assert list(frame.columns) == list(read.columns)
    for column in ("adc_resolution", "cores", "latency_ns", "accuracy", "pareto", "adcs_pj"):
        pandas.testing.assert_series_equal(frame[column], read[column], check_dtype=False)
        assert frame[column].dtype.kind in "ifb"
    assert pickle.loads(pickle.dumps(rows)).front == [row for row in rows if row["pareto"]]


def test_results_print_as_the_command_line_does(digits):
    assert str(digits.time()).strip() == command("time", digits.path).stdout.strip()
    assert str(pimc.chips()).strip() == command("chips").stdout.strip()
    assert "4 cores on a 2x2 mesh" in str(digits)


def test_importing_needs_nothing_but_numpy():
    program = """if True:
        import sys, pimc
        pimc.compile(sys.argv[1]).verify()
        print(sorted({"torch", "onnx", "pandas", "IPython"} & set(sys.modules)))
    """
    assert script(program, TINY).communicate()[0] == "[]\n"
