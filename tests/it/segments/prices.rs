//! What happens between segments, worked out on paper for `sram-edge`. Its global memory reads 32
//! bytes in 2 ns for 1 nJ. A flit of 32 bytes takes 1 ns, and a hop 2 ns and 35.84 pJ a flit. A row
//! is written in 1 ns, and each of a weight's 8 cells for 0.012 pJ.

use super::{ONE_CORE, assert_near, each, model, number, verified};
use serde_json::json;

/// Two crossbars, and then one.
const TWO_LAYERS: &str = "x = input 1x256; a = MatMul x w256x32; y = MatMul a w32x32";

#[test]
fn programming_takes_the_time_and_energy_worked_out_by_hand() {
    let report = verified(&model(TWO_LAYERS), &format!("{ONE_CORE} 2 --set endurance=1000"));
    // The second segment leaves one of the first one's two matrices where it is.
    assert_eq!(each(&report, "crossbars"), [2.0, 1.0]);
    assert_eq!(each(&report, "written_crossbars"), [1.0, 1.0]);
    assert_eq!(each(&report, "program_bytes"), [4096.0, 1024.0]);
    assert_eq!(each(&report, "program_ns"), [256.0 + 130.0 + 128.0, 64.0 + 34.0 + 32.0]);
    let energy = |words: f64| words * (1000.0 + 35.84 + 32.0 * 8.0 * 0.012);
    assert_near(each(&report, "program_pj")[0], energy(128.0));
    assert_near(
        number(&report["efficiency"]["energy_pj_by_component"]["programming"]),
        energy(160.0),
    );
    let running: f64 = each(&report, "run_ns").iter().sum();
    assert_near(number(&report["timing"]["latency_ns"]), 644.0 + running);
    assert_near(number(&report["timing"]["interval_ns"]), 644.0 + running);
    assert_eq!(report["pipeline"]["samples_until_worn"], 500.0);
}

#[test]
fn a_copy_gets_its_weights_over_the_mesh() {
    let sandbox = model("x = input 1x128x4x4; a = Conv x w32x128x1x1; b = Conv a w32x32x1x1");
    let copied = json!({ "copies": 2, "shift": 1 });
    let pins = json!({ "segments": [{ "from": "b" }], "layers": { "a": copied, "b": copied } });
    sandbox.write("pins.json", pins.to_string());
    let report =
        verified(&sandbox, "--chip sram-edge --cores 2 --xbars-per-core 1 --mapping pins.json");
    assert_eq!(each(&report, "written_crossbars"), [2.0, 2.0]);
    assert_eq!(each(&report, "program_bytes")[0], 4096.0);
    // The first core writes while the matrix travels on to the second.
    assert_eq!(each(&report, "program_ns")[0], 256.0 + 130.0 + 130.0 + 128.0);
    assert_near(each(&report, "program_pj")[0], 128.0 * (1000.0 + 2.0 * (35.84 + 3.072)));
}

#[test]
fn weights_that_are_still_there_are_not_written_again() {
    let sandbox =
        model("x = input 1x32; w = w32x32; a = MatMul x w; b = MatMul a w32x32; y = MatMul b w");
    // The last segment of one sample leaves the weights that the first of the next needs.
    let report = verified(&sandbox, &format!("{ONE_CORE} 1"));
    assert_eq!(each(&report, "written_crossbars"), [0.0, 1.0, 1.0]);
}

#[test]
fn a_batch_shares_the_programming_and_fills_global_memory() {
    let sandbox = model(TWO_LAYERS);
    let chip = format!("{ONE_CORE} 2 --set endurance=1000");
    let [one, many] = [1, 16].map(|batch| verified(&sandbox, &format!("{chip} --batch {batch}")));
    assert_eq!(each(&many, "program_ns"), each(&one, "program_ns"));
    let own =
        |segment| sandbox.json(&format!("m.pimc/segment_{segment}/report.json"))["timing"].take();
    let of_batch =
        |segment| number(&own(segment)["latency_ns"]) + 15.0 * number(&own(segment)["interval_ns"]);
    assert_near(16.0 * number(&many["timing"]["interval_ns"]), 644.0 + of_batch(0) + of_batch(1));
    assert_eq!(many["pipeline"]["samples_until_worn"], 8000.0);

    // The weights to write, and the input and the result of the first segment.
    let needed = 5120 + 16 * (256 + 32);
    assert_eq!(many["pipeline"]["global_bytes"], needed);
    let memory = format!("--set global_memory_config.memory_size={}", needed - 1);
    sandbox.compile_model(&format!("{chip} --batch 16 {memory}")).fails(5, "or --batch 8");
}

#[test]
fn tensors_cross_a_link_to_the_next_chip() {
    let link = "--set bytes_per_ns=0.5 --set latency_ns=70 --set pj_per_bit=3";
    let sandbox = model(TWO_LAYERS);
    let report = verified(&sandbox, &format!("{ONE_CORE} 2 --chips 2 {link}"));
    assert_eq!([each(&report, "chip"), each(&report, "program_ns")], [[0.0, 1.0], [0.0, 0.0]]);
    assert_eq!(each(&report, "link_ns"), [0.0, 70.0 + 64.0]);
    let running: f64 = each(&report, "run_ns").iter().sum();
    assert_near(number(&report["timing"]["latency_ns"]), 134.0 + running);
    let efficiency = &report["efficiency"];
    assert_near(
        number(&efficiency["energy_pj_by_component"]["chip links"]),
        32.0 * 8.0 * 3.0 + 2000.0,
    );
    let one_chip = sandbox.json("m.pimc/segment_0/report.json")["efficiency"]["area_mm2"].take();
    assert_near(number(&efficiency["area_mm2"]), 2.0 * number(&one_chip));

    let slow = sandbox.line("time m.pimc --set bytes_per_ns=0.001 --json").json();
    assert_eq!(slow["interval_ns"], 32_000.0);
}

#[test]
fn the_bounds_count_the_weights_that_the_chip_cannot_keep() {
    let report = verified(&model(TWO_LAYERS), &format!("{ONE_CORE} 2"));
    let bounds = report["timing"]["bounds"].as_array().unwrap();
    let way_in = bounds.iter().find(|bound| bound["name"] == "weights' way in").unwrap();
    assert_eq!(way_in["latency_ns"], 1024.0 / 16.0);
    assert!(number(&report["timing"]["bound_ratio"]) >= 1.0);
}
