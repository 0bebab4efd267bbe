//! JSON files as scripts and other tools write them.

use crate::support::Sandbox;
use serde_json::{Value, json};

fn with_points(value: &mut Value) {
    match value {
        Value::Object(section) => section.values_mut().for_each(with_points),
        Value::Array(items) => items.iter_mut().for_each(with_points),
        Value::Number(number) => *value = number.as_f64().into(),
        _ => {}
    }
}

#[test]
fn every_count_in_a_bundle_may_have_a_point() {
    let sandbox = Sandbox::new();
    sandbox.on_tiny("", "-o b --effort low").ok();
    let results = || [sandbox.line("time b --json").ok(), sandbox.on_tiny("verify", "b").ok()];
    let before = results();
    for name in ["chip", "network", "config", "manifest", "debug", "report"] {
        let name = format!("b/{name}.json");
        let mut file = sandbox.json(&name);
        with_points(&mut file);
        sandbox.write(&name, file.to_string());
    }
    assert_eq!(results(), before);
    sandbox.line("report b").ok();
}

#[test]
fn a_missing_table_is_made_for_a_chip_file_but_not_for_a_bundle() {
    let sandbox = Sandbox::new();
    let mut chip = sandbox.line("chips reference").json();
    chip["chip_config"]["network_config"]["net_config_file_path"] = json!("network.json");
    sandbox.write("config.json", chip.to_string());
    sandbox.on_tiny("", "-o a --effort low --chip reference").ok();
    let outcome = sandbox.on_tiny("", "-o b --effort low --chip config.json");
    outcome.fails(0, "network.json, which is missing, so the network table is made afresh");
    assert_eq!(sandbox.read("a/network.json"), sandbox.read("b/network.json"));
    std::fs::remove_file(sandbox.path("b/network.json")).unwrap();
    sandbox.line("time b").fails(3, "network.json");
}
