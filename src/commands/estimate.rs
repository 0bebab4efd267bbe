//! `pimc estimate`.

use super::flags::{ChipFlags, ModelFlags, OptionFlags};
use super::{Answer, Caller, load};
use crate::{Estimate, LayerEstimate, Model, Options, Result};
use pimc_base::text::{count, counted, duration, energy, table};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc estimate model.onnx --chip reram-edge --cores 96")]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    loading: ModelFlags,
    #[command(flatten)]
    chip: ChipFlags,
    #[command(flatten)]
    options: OptionFlags,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let chip = args.chip.chip(caller)?;
    let options = args.options.options(&args.chip, caller)?;
    let model = load::model(&args.loading, caller, |options| Model::load(&args.model, options))?;
    let options = Options { monitor: caller.monitor.activity("estimating"), ..options };
    caller.audience.receive(Answer::Estimate(crate::estimate(&model, &chip, &options)?), args.json)
}

pub fn text(estimate: &Estimate) -> String {
    let row = |layer: &LayerEstimate| {
        let counts = [layer.copies, layer.crossbars, layer.cores.len()].map(|n| count(n as u64));
        let costs = [duration(layer.time_ns), energy(layer.energy_pj)];
        [&[layer.name.clone(), layer.kind.into()][..], &counts, &costs].concat()
    };
    let header = ["layer", "op", ">copies", ">crossbars", ">cores", ">time alone", ">energy"];
    let mut used = vec![counted(estimate.cores, "core"), counted(estimate.crossbars, "crossbar")];
    if estimate.segments > 1 {
        used.extend([counted(estimate.segments, "segment"), counted(estimate.chips, "chip")]);
    }
    let facts = [
        ("used", used.join(", ")),
        (
            "latency",
            format!(
                "about {}; a compile searches longer, and often finds less",
                duration(estimate.latency_ns)
            ),
        ),
        ("interval", format!("about {}", duration(estimate.interval_ns))),
        ("energy", format!("about {}", energy(estimate.energy_pj))),
        ("lower bound", duration(estimate.lower_bound_ns)),
    ];
    let facts = facts.map(|(label, fact)| format!("{label:<14} {fact}")).join("\n");
    format!("{}\n\n{facts}", table(&header, estimate.layers.iter().map(row)))
}
