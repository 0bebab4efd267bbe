//! `pimc sweep`, `pimc diff` and `pimc report`. tests/browser/ drives the pages themselves.

mod pages;
mod traces;

use crate::support::Sandbox;
use serde_json::{Value, json};

const AXES: &str = "--cores 1,4 --xbars-per-core 2,16 --set rob_size=1,16";

fn points(sweep: &Value) -> &[Value] {
    sweep["points"].as_array().unwrap()
}

#[test]
fn each_point_equals_its_single_compile() {
    let sandbox = Sandbox::new();
    let sweep = sandbox.on_tiny("sweep", &format!("{AXES} --json")).json();
    assert_eq!(sandbox.listing(), [""; 0]);
    assert_eq!(points(&sweep).len(), 8);
    assert_eq!(sweep["points"][0]["status"], "does_not_fit");
    for point in points(&sweep) {
        let cores = &point["cores"];
        let crossbars = &point["xbars_per_core"];
        let rob_size = point["set"][0][1].as_str().unwrap();
        let flags =
            format!("--cores {cores} --xbars-per-core {crossbars} --set rob_size={rob_size}");
        let single = sandbox.on_tiny("", &format!("{flags} --json"));
        if point["status"] == "does_not_fit" {
            single.fails(5, point["message"].as_str().unwrap());
            continue;
        }
        let report = single.json();
        for (key, figure) in point["figures"].as_object().unwrap() {
            assert_eq!(
                figure,
                report["totals"].get(key).unwrap_or(&report["timing"][key]),
                "{key}"
            );
        }
    }
}

#[test]
fn merged_shards_equal_the_whole_sweep() {
    let sandbox = Sandbox::new();
    for shard in 1..=3 {
        let part = sandbox.on_tiny("sweep", &format!("{AXES} --json --shard {shard}/3")).ok();
        sandbox.write(&format!("{shard}.json"), part);
    }
    let whole = sandbox.on_tiny("sweep", &format!("{AXES} --json")).json();
    assert_eq!(sandbox.line("sweep --json --merge 3.json 1.json 2.json").json(), whole);
    sandbox.line("sweep --merge 1.json 1.json").fails(3, "each shard once");
    assert!(sandbox.line("sweep --merge 1.json").stderr.contains("only 3 of the sweep's 8"));
    sandbox.on_tiny("sweep", "--shard 0/3").fails(2, "from 1 to N");
}

#[test]
fn the_front_holds_the_points_that_nothing_beats() {
    let point = |index: usize, (latency, energy, area, on_front): (f64, f64, f64, bool)| {
        let figures = json!({
            "cores": 1, "crossbars": 1, "instructions": 1, "interval_ns": 1.0, "bound_ratio": 1.0,
            "latency_ns": latency, "energy_pj": energy,
        });
        json!({
            "index": index, "cores": 1, "xbar": [8, 8], "xbars_per_core": 1, "local_memory": 1,
            "set": [], "status": "ok", "figures": figures, "area_mm2": area, "pareto": !on_front,
        })
    };
    let costs = [
        (1.0, 9.0, 9.0, true),
        (9.0, 1.0, 9.0, true),
        (9.0, 9.0, 1.0, true),
        (9.0, 9.0, 1.0, true),
        (9.0, 9.0, 2.0, false),
        (2.0, 9.0, 9.0, false),
    ];
    let given: Vec<_> =
        costs.iter().enumerate().map(|(index, &costs)| point(index, costs)).collect();
    let sandbox = Sandbox::new();
    let sweep = json!({"format_version": 1, "model": "m", "total_points": 6, "points": given});
    sandbox.write("sweep.json", sweep.to_string());
    let merged = sandbox.line("sweep --json --merge sweep.json").json();
    let front: Vec<_> = points(&merged).iter().map(|point| point["pareto"] == true).collect();
    assert_eq!(front, costs.map(|costs| costs.3));
}

#[test]
fn without_areas_a_larger_crossbar_counts_as_larger() {
    let sweep = Sandbox::new().on_tiny("sweep", "--cores 1 --xbar 32,128 --json").json();
    let [small, large] = points(&sweep) else { panic!("{sweep}") };
    for figure in ["latency_ns", "energy_pj"] {
        assert!(large["figures"][figure].as_f64() < small["figures"][figure].as_f64(), "{figure}");
    }
    assert_eq!([&small["pareto"], &large["pareto"]], [true, true]);
}

#[test]
fn the_csv_has_the_figures_of_the_json() {
    let sandbox = Sandbox::new();
    let sweep = sandbox.on_tiny("sweep", &format!("{AXES} --json --csv points.csv")).json();
    assert_eq!(sandbox.on_tiny("sweep", &format!("{AXES} --csv")).ok(), sandbox.read("points.csv"));
    let mut csv = csv::Reader::from_path(sandbox.path("points.csv")).unwrap();
    let column = csv.headers().unwrap().iter().position(|title| title == "energy_pj").unwrap();
    let written: Vec<_> = csv.records().map(|row| row.unwrap()[column].parse().ok()).collect();
    let expected = points(&sweep).iter().map(|point| point["figures"]["energy_pj"].as_f64());
    assert_eq!(written, expected.collect::<Vec<_>>());
}

#[test]
fn an_impossible_value_stops_a_sweep_before_it_starts() {
    let sandbox = Sandbox::new();
    sandbox.line("sweep unread.onnx --set rob_size=4,0").fails(2, "rob_size");
    sandbox.line("sweep unread.onnx --set nonesuch=1").fails(2, "nonesuch");
}

#[test]
fn diff_shows_what_changed() {
    let sandbox = Sandbox::new();
    let a = sandbox.on_tiny("", "-o a --json").json();
    let b = sandbox.on_tiny("", "-o b --json --cores 9").json();
    assert!(sandbox.line("diff a a").ok().starts_with("0 of "));
    assert!(sandbox.line("diff a b").ok().contains(" → "));

    let diff = sandbox.line("diff a b --json").json();
    for (side, report) in [("a", &a), ("b", &b)] {
        assert_eq!(diff["totals"][side]["latency_ns"], report["timing"]["latency_ns"]);
        let pairs = diff["layers"].as_array().unwrap();
        for layer in report["layers"].as_array().unwrap() {
            let pair = pairs.iter().find(|pair| pair["name"] == layer["name"]).unwrap();
            assert_eq!(pair[side]["instructions"], layer["instructions"]);
        }
    }

    let mut renamed = a.clone();
    renamed["layers"][0]["name"] = json!("renamed");
    sandbox.on_tiny("", "-o c").ok();
    sandbox.write("c/report.json", renamed.to_string());
    let text = sandbox.line("diff a c").ok();
    assert!(text.contains("only in A") && text.contains("only in B") && text.contains("2 of "));
}

#[test]
fn a_report_needs_a_sound_bundle_and_does_not_block_the_next_compile() {
    let sandbox = Sandbox::new();
    sandbox.line("report nonesuch").fails(3, "report.json");
    let mut report = sandbox.on_tiny("", "--json").json();
    sandbox.line("report tiny.pimc").ok();
    assert!(sandbox.read("tiny.pimc/report.html").starts_with("<!doctype html>"));
    sandbox.on_tiny("", "").ok();

    report["tensors"][0]["layer"] = json!(1000);
    sandbox.write("tiny.pimc/report.json", report.to_string());
    sandbox.line("report tiny.pimc").fails(3, "compile the model again");
}

#[test]
fn a_points_accuracy_is_that_of_running_its_bundle() {
    let names = ["digits.onnx", "digits-calibration.npy", "digits-images.npy", "digits-labels.npy"];
    let sandbox = Sandbox::new().with_models(&names);
    sandbox.write("device.json", r#"{ "programming_variation": 0.1 }"#);
    let compile = "digits.onnx --numerics int8 --calibrate digits-calibration.npy";
    let test = "--input digits-images.npy --labels digits-labels.npy --json";
    sandbox.line(compile).ok();
    let [exact, faulty] = ["", "--device device.json --trials 2 --seed 5"].map(|faults| {
        let sweep = sandbox.line(&format!("sweep {compile} {test} {faults}")).json();
        let run = sandbox.line(&format!("run digits.pimc {test} {faults}")).json();
        assert_eq!(sweep["points"][0]["accuracy"], run["accuracy"]["mean"]);
        run["accuracy"]["mean"].as_f64().unwrap()
    });
    assert!(exact > 0.9 && faulty < exact, "{exact} and {faulty}");
}
