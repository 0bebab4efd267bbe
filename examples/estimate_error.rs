//! How far `pimc::estimate` is from `pimc::compile`: the table in `docs/mapping.md`.
//!
//!     cargo run --release --example estimate_error

use pimc::{Chip, LoadOptions, Model, Objective, Options, Result};
use std::time::Instant;

fn main() -> Result<()> {
    let reference = |cores| Chip::default().with_cores(cores);
    let latency = Options::default();
    let mut throughput = Options::default();
    throughput.objective = Objective::Throughput;
    let mut load = LoadOptions::default();
    load.random_weights = Some(0);

    println!(
        "model, cores, objective: estimate over compile for latency, interval, energy; seconds"
    );
    for (name, chip, options) in [
        ("tiny", reference(16)?, &latency),
        ("digits", reference(8)?, &latency),
        ("peer/resnet18", reference(12)?, &latency),
        ("peer/resnet50", reference(32)?, &latency),
        ("peer/googlenet", reference(64)?, &latency),
        ("peer/googlenet", reference(32)?, &throughput),
        ("peer/squeezenet", Chip::preset("reram-edge")?.with_cores(64)?, &latency),
        ("zoo/bert_mini", reference(32)?, &latency),
        ("peer/resnet18", Chip::preset("sram-edge")?, &latency),
    ] {
        let model = Model::load(format!("models/{name}.onnx"), &load)?;
        let start = Instant::now();
        let estimate = pimc::estimate(&model, &chip, options)?;
        let estimating = start.elapsed();
        let compiled = pimc::compile(&model, &chip, options)?;
        println!(
            "{name}, {}, {:?}: {:.2} {:.2} {:.2}; {:.2} against {:.2}",
            compiled.report().chip.cores,
            options.objective,
            estimate.latency_ns / compiled.latency_ns(),
            estimate.interval_ns / compiled.interval_ns(),
            estimate.energy_pj / compiled.energy_pj(),
            estimating.as_secs_f64(),
            (start.elapsed() - estimating).as_secs_f64(),
        );
    }
    Ok(())
}
