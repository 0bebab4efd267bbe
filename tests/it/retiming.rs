//! `pimc time` on a bundle's programs in another form, or on another chip.

use crate::support::Sandbox;
use crate::support::onnx::Net;

const CHIP: &str = "--chip reram-edge --cores 2 --xbars-per-core 4 --replication none";

/// Six crossbars of weights, on two cores.
fn compiled(flags: &str) -> Sandbox {
    let sandbox = Sandbox::with_model(&Net::parse("x = input 2x512; y = MatMul x w512x96"));
    sandbox.compile_model(flags).ok();
    sandbox
}

#[test]
fn a_chip_that_is_too_small_is_no_damage_to_the_bundle() {
    let sandbox = compiled(CHIP);
    for (flags, words) in [
        ("--set xbar_array_count=1", "crossbars, but a core has 1"),
        ("--set core_cnt=1", "core_cnt is 2, but the chip's is 1"),
        ("--set local_memory_config.memory_size=64", "use more than 64"),
        ("--set local_memory_config.memory_size=64 --model pimsim-nn", "use more than 64"),
        ("--set global_memory_config.memory_size=64", "global memory, but it has 64"),
        ("--set xbar_size=128x256", "its crossbars hold 128x"),
        ("--set cell_precision=1", "an array group has 256x"),
        ("--set instruction_memory_bytes=8", "bytes of instruction memory"),
        ("--chip hermes", "but a core has 1"),
    ] {
        let outcome = sandbox.line(&format!("time m.pimc {flags}"));
        assert!(!outcome.stderr.contains("damaged"), "{}", outcome.stderr);
        assert_eq!(outcome.fails(5, words), "");
    }
}

#[test]
fn a_smaller_chip_that_still_holds_the_programs_is_timed() {
    let sandbox = compiled(CHIP);
    let latency =
        |flags| sandbox.line(&format!("time m.pimc --json {flags}")).json()["latency_ns"].take();
    let smaller =
        "--set local_memory_config.memory_size=65536 --set global_memory_config.memory_size=65536";
    assert_eq!(latency(smaller), latency(""));
    sandbox.line("time m.pimc --set cell_precision=4").fails(0, "hold other weights");
}

#[test]
fn segments_need_global_memory_for_their_weights() {
    let sandbox = compiled("--chip reram-edge --cores 1 --xbars-per-core 2");
    let needed = sandbox.json("m.pimc/manifest.json")["global_bytes"].as_u64().unwrap();
    let with = |bytes| {
        sandbox.line(&format!("time m.pimc --set global_memory_config.memory_size={bytes}"))
    };
    with(needed).ok();
    with(needed - 1).fails(5, &format!("they use {needed} bytes"));
    sandbox.line("time m.pimc --set xbar_array_count=1").fails(5, "do not fit this chip");
}

#[test]
fn the_json_view_is_a_folder_of_programs() {
    let sandbox = compiled(&format!("{CHIP} --emit json"));
    // These are the names that pimsim-nn looks for.
    assert_eq!(sandbox.json("m.pimc/json/config.json")["core_cnt"], 2);
    assert!(sandbox.read("m.pimc/json/core_1.json").contains("\"mvmul\""));
    for model in ["strict", "pimsim-nn"] {
        let time = |dir| sandbox.line(&format!("time {dir} --json --model {model}")).json();
        let binary = time("m.pimc");
        let json = time("m.pimc/json");
        for key in ["latency_ns", "interval_ns", "energy_pj", "cores"] {
            assert_eq!(json[key], binary[key], "{key}");
        }
    }
    sandbox.compile_model(CHIP).ok();
    assert!(!sandbox.path("m.pimc/json").exists());
}
