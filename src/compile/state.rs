//! What the manifest, the report and the notices say of a model's state.

use super::data::DataLayout;
use super::manifest::quantization;
use super::report::set_figures;
use crate::frontend::Model;
use crate::graph::StatePair;
use crate::options::{Objective, Options};
use crate::pim::{BufferId, Persistent, Program};
use crate::report::Report;
use crate::report::state::{State, StateTensor};
use crate::spatial::{self, Network, StateId};
use index_vec::IndexVec;
use pimc_base::text::{bytes, counted};
use pimc_base::{Error, Result};
use pimc_bundle as bundle;
use pimc_bundle::{Manifest, Pair, Region, Resident};
use pimc_sim::timing::{Figures, Steps};
use pimc_target::Target;

/// A step waits for the one before it, so its interval is its latency.
pub fn options(given: &Options) -> Result<Options> {
    if given.batch > 1 {
        return Err(Error::Usage(
            "--batch cannot go with --state, since each step needs the one before it".into(),
        ));
    }
    Ok(Options { objective: given.objective.of_one_sample(), ..given.clone() })
}

/// Adds the regions of scratchpad that keep state or constants from step to step, and lists as
/// carried the pairs that have no such region.
pub fn add_to_manifest(
    manifest: &mut Manifest,
    model: &Model,
    network: &Network,
    program: &Program,
    data: &DataLayout,
) -> Result<()> {
    let mut regions: IndexVec<StateId, Vec<Region>> =
        network.states.iter().map(|_| vec![]).collect();
    for (id, buffer) in program.plan.buffers.iter_enumerated() {
        match buffer.persistent {
            Some(Persistent::State(state) | Persistent::Context(state)) => {
                regions[state].push(region(program, id)?)
            }
            Some(Persistent::Constants { address }) => {
                manifest.resident.push(Resident {
                    region: region(program, id)?,
                    offset: data.offset_of(address, network)?,
                });
            }
            None => {}
        }
    }
    for (spatial::State { view, read_layer, .. }, regions) in network.states.iter().zip(regions) {
        let shape = view.shape.clone();
        let strides = view.strides.clone();
        let quantization = quantization(view, network[*read_layer].element);
        match model.state.iter().find(|own| own.input == view.name).map(pair) {
            Some(pair) => {
                manifest.state.push(bundle::State { pair, shape, strides, quantization, regions })
            }
            None => {
                let input = view.name.clone();
                manifest.context.push(bundle::Context {
                    input,
                    shape,
                    strides,
                    quantization,
                    regions,
                });
                manifest.format_version = bundle::CONTEXT_FORMAT_VERSION;
            }
        }
    }
    manifest.carried = carried(model, &[manifest]);
    Ok(())
}

/// The pairs that none of these manifests keeps.
pub fn carried(model: &Model, manifests: &[&Manifest]) -> Vec<Pair> {
    model.state.iter().filter(|own| !is_kept(&own.input, manifests)).map(pair).collect()
}

fn is_kept(input: &str, manifests: &[&Manifest]) -> bool {
    manifests.iter().flat_map(|manifest| manifest.kept()).any(|kept| kept.input == input)
}

fn pair(StatePair { input, output, grows, .. }: &StatePair) -> Pair {
    Pair { input: input.clone(), output: output.clone(), grows: *grows }
}

fn region(program: &Program, id: BufferId) -> Result<Region> {
    let buffer = &program.plan.buffers[id];
    let address = program.address(program.plan.start_of(id))?;
    Ok(Region { core: buffer.core.index(), address: address.into(), bytes: buffer.bytes as u64 })
}

/// `manifests` are those that have programs, and `figures` are of those programs alone.
pub fn add_to_report(
    report: &mut Report,
    model: &Model,
    top: &Manifest,
    manifests: &[&Manifest],
    target: &Target,
    figures: &Figures,
) {
    let Some(stepping) = &model.stepping else { return };
    let tensor = |input: &String, output: Option<&String>| {
        let shape = model.inputs[input].clone();
        let graph = &model.graph;
        let port = graph.inputs.iter().find(|port| port.view.name == *input);
        let bytes = port.map_or(0, |port| spatial::state::bytes_of(graph, port.node, report.bits));
        StateTensor {
            input: input.clone(),
            output: output.cloned(),
            shape,
            bytes: bytes as u64,
            in_scratchpads: is_kept(input, manifests),
            layer: report.layers.iter().position(|layer| layer.name == *input),
        }
    };
    let resident =
        manifests.iter().flat_map(|manifest| &manifest.resident).map(|one| one.region.bytes).sum();
    // The counter comes last, and never reaches the chip.
    let pairs = model.state.iter().filter(|pair| Some(&pair.input) != model.counter());
    let pairs = pairs.map(|pair| tensor(&pair.input, Some(&pair.output)));
    // A merged decoder may take an input that this branch of it never reads.
    let context =
        model.context.iter().map(|input| tensor(input, None)).filter(|own| own.layer.is_some());
    let state = State::new(pairs.chain(context).collect(), resident, stepping.tokens_per_step);
    let loading = Steps::loading(manifests, target);
    report.state = Some(State { loading_ns: loading.ns, loading_pj: loading.pj, ..state });
    let layers = Vec::from_iter(report.layers.iter().map(|layer| layer.name.clone()));
    let step = Steps::of(top, manifests, target).map(|steps| steps.figures(figures, &layers));
    set_figures(report, step.as_ref().unwrap_or(figures));
}

/// For an objective that was ignored, and for state that the scratchpads do not keep.
pub fn notices(model: &Model, options: &Options, report: &Report) -> Vec<String> {
    let Some(state) = &report.state else { return Vec::new() };
    let mut notices = Vec::new();
    if options.objective == Objective::Throughput {
        notices.push("--objective throughput has no effect with --state, since each step needs the one before it".into());
    }
    let outside = state.tensors.iter().filter(|tensor| !tensor.in_scratchpads);
    let is_apart = |tensor: &&StateTensor| {
        model.state.iter().any(|pair| pair.input == tensor.input && !pair.is_aligned)
    };
    let (apart, aligned): (Vec<_>, Vec<_>) = outside.partition(is_apart);
    for (group, why) in [(aligned, why_not_kept(report)), (apart, NOT_ALIGNED)] {
        let Some(first) = group.first() else { continue };
        notices.push(format!(
            "state stays in global memory ({}, {}, from {} on): {why}",
            counted(group.len(), "tensor"),
            bytes(group.iter().map(|tensor| tensor.bytes).sum()),
            first.input
        ));
    }
    notices
}

const NOT_ALIGNED: &str =
    "the host reads or makes it, or no one layout suits both its input and its output";

fn why_not_kept(report: &Report) -> &'static str {
    match report.pipeline.as_ref().map(|pipeline| pipeline.chips) {
        Some(chips) if report.segments.len() > chips => {
            "the crossbars are reprogrammed, and segments that take turns share the scratchpads"
        }
        Some(_) => {
            "the scratchpads have no room for it, or several chips use it; raise --cores or --local-memory"
        }
        None => "the scratchpads have no room for it; raise --cores or --local-memory",
    }
}
