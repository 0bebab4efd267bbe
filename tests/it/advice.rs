//! Every way out that a refusal offers must compile.

use crate::support::Sandbox;
use crate::support::onnx::Net;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const MODELS: [&str; 4] = [
    "x = input 1x96; a = MatMul x w96x40; b = Relu a; c = MatMul b w40x72; y = MatMul c w72x24",
    "x = input 1x6x5x5; a = Conv x w12x6x3x3 w12 pads=[1,1,1,1]; b = Relu a; y = Conv b w20x12x3x3",
    "x = input 1x4x8x8; a = Conv x w8x4x5x5; p = MaxPool a kernel_shape=[2,2]; f = Flatten p; y = MatMul f w72x10",
    "x = input 4x48; q = MatMul x w48x24; k = MatMul x w48x24; t = Transpose k; s = MatMul q t; y = Softmax s",
];

/// The flags of each way that a refusal offers.
fn ways(stderr: &str) -> Vec<String> {
    let Some((_, advice)) = stderr.trim_end().rsplit_once("; pass ") else { return Vec::new() };
    advice.split(", or ").map(|way| way.split(" (").next().unwrap().to_owned()).collect()
}

/// `flags`, with those of `way` in place of any that give the same thing another value.
fn followed(flags: &str, way: &str) -> String {
    let split = |text: &str| {
        Vec::from_iter(text.split("--").skip(1).map(|flag| format!("--{}", flag.trim())))
    };
    let name = |flag: &String| flag.rsplit_once([' ', '=']).unwrap().0.to_owned();
    let mut all = split(flags);
    all.retain(|old| split(way).iter().all(|new| name(new) != name(old)));
    all.extend(split(way));
    all.join(" ")
}

/// Asserts that there is advice if the model is refused, and follows all of it. Gives the ways.
#[track_caller]
fn follow_all(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    let refusal = sandbox.compile_model(flags);
    let ways = ways(&refusal.stderr);
    if refusal.status != Some(0) {
        assert!(refusal.status == Some(5) && !ways.is_empty(), "{flags}: {}", refusal.stderr);
    }
    for way in &ways {
        let again = sandbox.compile_model(&followed(flags, way));
        assert_eq!(again.status, Some(0), "{flags}: {}then: {}", refusal.stderr, again.stderr);
    }
    ways
}

#[test]
fn advice_for_random_small_chips_works() {
    let choices: [(f64, &str, &[&str]); 10] = [
        (0.9, "--cores ", &["1", "2", "3"]),
        (1.0, "--xbar ", &["8x4", "16", "32x16", "24x40"]),
        (1.0, "--xbars-per-core ", &["1", "2", "3", "8"]),
        (0.4, "--local-memory ", &["64", "200", "512"]),
        (0.3, "--chip ", &["sram-edge", "hermes"]),
        (0.3, "--replication ", &["width", "none"]),
        (0.2, "--chips ", &["2"]),
        (0.2, "--batch ", &["64"]),
        (0.2, "--set global_memory_config.memory_size=", &["100", "4000"]),
        (0.2, "--set instruction_memory_bytes=", &["400"]),
    ];
    let mut random = rand_pcg::Pcg32::seed_from_u64(0);
    let mut offered = Vec::new();
    for text in MODELS {
        let sandbox = Sandbox::with_model(&Net::parse(text));
        for _ in 0..12 {
            let mut flags = Vec::new();
            for (chance, flag, values) in choices {
                if random.random_bool(chance) {
                    flags.push(format!("{flag}{}", values.choose(&mut random).unwrap()));
                }
            }
            offered.extend(follow_all(&sandbox, &flags.join(" ")));
        }
    }
    let kinds =
        "--cores --xbars-per-core --chips row_ns --local-memory memory_size instruction_memory";
    for kind in kinds.split(' ') {
        assert!(offered.iter().any(|way| way.contains(kind)), "{kind} was never offered");
    }
}

#[test]
fn a_way_that_changes_nothing_is_not_offered() {
    // Under this policy each layer has cores of its own, however many crossbars they have.
    let ways =
        follow_all(&Sandbox::with_model(&Net::parse(MODELS[0])), "--cores 1 --replication width");
    assert_eq!(ways[0], "--cores 3");
    assert!(ways.iter().all(|way| !way.contains("--xbar")), "{ways:?}");
}

#[test]
fn a_larger_scratchpad_is_offered_only_where_it_shortens_the_programs() {
    let refusal = |text, flags| Sandbox::with_model(&Net::parse(text)).compile_model(flags);
    // Each image is a task, however much room there is.
    let many_images = refusal("x = input 4000000x1x2x2; y = Relu x", "");
    many_images.fails(5, "tasks, and the limit is 2000000; use a smaller input\n");
    let small_tiles =
        refusal("x = input 1x64x1024x1024; y = Transpose x perm=[0,3,1,2]", "--local-memory 256");
    small_tiles.fails(5, "; pass --local-memory ");
}

#[test]
fn a_value_that_was_set_is_advised_as_one() {
    let sandbox = Sandbox::with_model(&Net::parse(MODELS[1]));
    for (flags, start) in [
        ("--set local_memory_config.memory_size=64", "--set local_memory_config.memory_size="),
        ("--xbar 16 --xbars-per-core 2 --set core_cnt=2", "--set core_cnt="),
        ("--xbar 16 --xbars-per-core 2 --cores 2 --set layout=1x2", "--cores "),
        ("--chip reram-edge --set xbar_size=256x4", "--set xbar_size=256x8"),
    ] {
        let ways = follow_all(&sandbox, flags);
        assert!(ways[0].starts_with(start), "{ways:?}");
    }
}

#[test]
fn a_chip_that_lacks_several_things_gets_a_flag_for_each() {
    let flags = "--chip reram-edge --cores 1 --xbar 16x4 --xbars-per-core 1 --replication width \
                 --set instruction_memory_bytes=80";
    let sandbox = Sandbox::with_model(&Net::parse("x = input 1x40; y = MatMul x w40x2"));
    let ways = follow_all(&sandbox, flags);
    assert!(ways[0].starts_with("--xbar 16x8 "), "{ways:?}");
    assert!(ways[0].contains("--set instruction_memory_bytes="), "{ways:?}");
}

#[test]
fn pinned_chips_are_all_counted() {
    let sandbox = Sandbox::with_model(&Net::parse(MODELS[0]));
    let segments = r#"[{"from": "a"}, {"from": "c", "chip": 1}, {"from": "y", "chip": 2}]"#;
    sandbox.write("pins.json", format!(r#"{{"segments": {segments}}}"#));
    let refusal = sandbox.compile_model("--mapping pins.json");
    assert!(refusal.stderr.contains("needs --chips 3"), "{}", refusal.stderr);
    sandbox.compile_model("--mapping pins.json --chips 3").ok();
}
