//! Keeps the JSON Schemas in docs/schemas/ equal to the types. `PIMC_BLESS=1` rewrites them.

use super::Report;
use pimc_bundle::Manifest;
use schemars::{Schema, schema_for};

fn keep_current(name: &str, schema: Schema) {
    let path = format!("{}/docs/schemas/{name}.schema.json", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("PIMC_BLESS").is_some() {
        std::fs::write(&path, serde_json::to_string_pretty(&schema).unwrap() + "\n").unwrap();
    }
    let stored: Schema = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert!(stored == schema, "{path} is stale; run the tests once with PIMC_BLESS=1");
}

#[test]
fn the_report_schema_is_current() {
    keep_current("report", schema_for!(Report));
}

#[test]
fn the_manifest_schema_is_current() {
    keep_current("manifest", schema_for!(Manifest));
}
