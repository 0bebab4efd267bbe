//! A mapping policy of your own: compile with it, verify the result, and compare it with pimc's.
//!
//!     cargo run --release --example custom_policy [MODEL.onnx CORES]
//!
//! Each core has only four crossbars, so that it matters how they are spent.

use pimc::policy::{Decision, MappingPolicy, Problem, ReplicatedLayout, Strategy};
use pimc::{Chip, LoadOptions, Model, Options, Replication, Result, VerifyOptions, WriteOptions};
use std::sync::Arc;

/// Gives all layers one deadline, the earliest that the chip can meet, and each the fewest crossbars
/// that meet it. Layers then keep pace with each other, as the stages of a pipeline should.
pub struct Deadline;

impl MappingPolicy for Deadline {
    fn name(&self) -> &str {
        "deadline"
    }

    fn decide(&self, problem: &Problem, _: &Strategy) -> Result<Option<Decision>> {
        let time = |option: &ReplicatedLayout| option.time_on(problem.cores.len());
        let quickest = |options: &[ReplicatedLayout]| options.iter().map(time).reduce(f64::min);
        // No deadline can be met that is earlier than some layer's quickest option.
        let earliest = problem.groups.iter().filter_map(|group| quickest(&group.options));
        let mut deadline = earliest.fold(0.0, f64::max);
        let all_options = problem.groups.iter().flat_map(|group| &group.options);
        let latest = all_options.map(time).fold(0.0, f64::max);

        while deadline < latest {
            let mut choices = Vec::new();
            for group in &problem.groups {
                let in_time = group.options.iter().filter(|option| time(option) <= deadline);
                choices.push(in_time.min_by_key(|option| option.crossbars()).copied());
            }
            // `pack` finds a core for each part of each copy, or says that they do not fit.
            if let Some(decision) = problem.pack(&choices)? {
                return Ok(Some(decision));
            }
            deadline *= 1.05;
        }
        // One copy of each layer always fits.
        problem.pack(&problem.smallest())
    }
}

/// One line for each policy, after checking that its programs compute the model.
pub fn compare(model: &Model, chip: &Chip) -> Result<Vec<String>> {
    let built_in = [Replication::None, Replication::Width, Replication::Balanced];
    let mut policies = Vec::from(built_in.map(Replication::policy));
    policies.push(Arc::new(Deadline));

    let mut lines = Vec::new();
    for policy in policies {
        let name = policy.name().to_owned();
        let mut options = Options::default();
        options.policy = Some(policy);
        let compiled = match pimc::compile(model, chip, &options) {
            Err(error) if error.does_not_fit() => {
                lines.push(format!("{name:<9} {error}"));
                continue;
            }
            outcome => outcome?,
        };
        let bundle = compiled.write_temporary(&WriteOptions::default())?;
        bundle.verify(model, &VerifyOptions::default())?;
        lines.push(format!(
            "{name:<9} {:>9.1} us {:>9.2} uJ {:>6} crossbars, verified",
            compiled.latency_ns() / 1e3,
            compiled.energy_pj() / 1e6,
            compiled.report().totals.crossbars,
        ));
    }
    Ok(lines)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().unwrap_or("models/tiny.onnx".into());
    let cores = arguments.next().map_or(Ok(16), |count| count.parse())?;

    // The models in this repository that are too large to store have no weights.
    let mut load = LoadOptions::default();
    load.random_weights = Some(0);
    let model = Model::load(path, &load)?;
    let chip = Chip::default().with_cores(cores)?.with_crossbars_per_core(4)?;
    println!("{}", compare(&model, &chip)?.join("\n"));
    Ok(())
}
