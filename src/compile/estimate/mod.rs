//! A mapping's costs, found without a schedule or a program.
//!
//! `quick` makes a mapping, and the mapper's pipeline model prices it. `segments` adds programming and the
//! links between chips.

mod segments;

use super::mapper::{Mapper, Subject};
use super::quick::{self, Plan};
use super::space::Space;
use super::{effective_options, prepare, weight_bits};
use crate::frontend::Model;
use crate::options::{Effort, Options};
use crate::spatial::spec::MappingSpec;
use crate::spatial::{self, Bound, LayerId, Mapping, Network, Outlook, distinct};
use pimc_base::Result;
use pimc_target::{Chip, Target};
use serde::Serialize;

/// Estimates what [`compile()`](crate::compile()) would achieve, in a small part of its time.
///
/// It takes the same options, and prices the mapping of a brief search. Under [`Effort::High`] that
/// is the very mapping that a compile makes under [`Effort::Low`]. `docs/mapping.md` says how far off
/// the figures are.
///
/// A model whose weights or smallest steps do not fit gets the same
/// [`Error::DoesNotFit`](crate::Error::DoesNotFit), without advice. What only a schedule shows, such as
/// too little global or instruction memory, goes unnoticed.
///
/// ```
/// use pimc::{Chip, LoadOptions, Model, Options};
///
/// let model = Model::load("models/tiny.onnx", &LoadOptions::default())?;
/// let on = |cores| pimc::estimate(&model, &Chip::default().with_cores(cores)?, &Options::default());
/// assert!(on(8)?.latency_ns < on(1)?.latency_ns);
/// # Ok::<(), pimc::Error>(())
/// ```
pub fn estimate(model: &Model, chip: &Chip, options: &Options) -> Result<Estimate> {
    let spec = MappingSpec::parse(options.mapping.as_deref())?;
    let (model, requantized) = prepare(model, chip, options, &spec)?;
    let spec = &spec;
    let model = requantized.as_ref().map_or(model, |own| &own.model);
    let options = &effective_options(model, options)?;
    let on_one_chip = || {
        let mapped = Mapped::new(model, chip, options, Subject::whole(model, chip, &spec.layers))?;
        Ok(mapped.estimate())
    };
    let mut estimate = match super::segments::unless_cut(model, chip, options, spec, on_one_chip)? {
        Some(estimate) => estimate,
        None => segments::estimate(model, chip, options, spec)?,
    };
    if model.stepping.is_some() {
        let cores = chip.cores().unwrap_or(estimate.cores.max(1));
        estimate.add_sliding(model, &chip.resolve(weight_bits(model, options), cores)?);
        // Each step waits for the one before it.
        estimate.interval_ns = estimate.latency_ns;
    }
    Ok(estimate)
}

impl Estimate {
    /// The host copies each state that is loaded from global memory, once the step has ended.
    fn add_sliding(&mut self, model: &Model, target: &Target) {
        let leakage_mw = target.leakage(target.core_count()).total() * self.chips as f64;
        let bits = target.plain_core().cells().weight_bits();
        for ports in model.state.iter().filter_map(|pair| model.graph.state_ports(pair)) {
            let loads = |layer: &&mut LayerEstimate| {
                layer.kind == "load" && layer.name == ports.input.view.name
            };
            let Some(load) = self.layers.iter_mut().find(loads) else { continue };
            let bytes = spatial::state::bytes_of(&model.graph, ports.input.node, bits);
            let copy = target.shared_costs().copy_global(bytes as u64);
            load.energy_pj += copy.pj;
            self.latency_ns += copy.ns;
            self.energy_pj += copy.pj + leakage_mw * copy.ns;
        }
    }
}

/// The costs of a model on a chip. Counts are exact for the mapping that was made, and times and
/// energies are estimates.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The time of one sample, or of one batch if crossbars are reprogrammed.
    pub latency_ns: f64,
    /// The steady time between samples that overlap.
    pub interval_ns: f64,
    /// The energy of one sample, with what all chips leak meanwhile.
    pub energy_pj: f64,
    /// No mapping of the model on this chip has a lower latency. This is the report's largest bound.
    pub lower_bound_ns: f64,
    /// The cores that have work, over all chips.
    pub cores: usize,
    /// The crossbars that hold weights, summed over the segments.
    pub crossbars: usize,
    /// How many chips are used.
    pub chips: usize,
    /// How many segments the model is cut into. One that is not cut has 1.
    pub segments: usize,
    /// In the order of the report's.
    pub layers: Vec<LayerEstimate>,
}

/// One layer of an [`Estimate`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LayerEstimate {
    /// As in the report, and in a mapping file.
    pub name: String,
    /// The report's `op`, such as `conv`, `matmul` or `load`.
    pub kind: &'static str,
    /// The segment that it is in, from 0.
    pub segment: usize,
    /// Those of its weights or, for a layer on vector units, the cores that share it.
    pub copies: usize,
    /// Of all its copies. Crossbars that several layers use count for the first.
    pub crossbars: usize,
    /// The cores that it runs on. Their numbers count on from chip to chip.
    pub cores: Vec<usize>,
    /// Its time if nothing else ran. Layers overlap, so these do not add up to the latency.
    pub time_ns: f64,
    /// Its dynamic energy, with that of fetching its operands.
    pub energy_pj: f64,
}

/// A model or a segment on one chip, with its best mapping.
struct Mapped {
    network: Network,
    target: Target,
    mapping: Mapping,
    outlook: Outlook,
}

impl Mapped {
    fn new(model: &Model, chip: &Chip, options: &Options, subject: Subject) -> Result<Self> {
        subject.with_or_without_state(|subject| {
            let (network, core) = subject.network(model, chip, options)?;
            let mut mapper = Mapper::new(&network, &core, chip, options, subject.pins)?;
            let is_brief = options.effort != Effort::High;
            // Timing the layouts is most of an estimate only under ideal numerics. A policy whose
            // answer stands must see what it would in a compile.
            mapper.candidates.settings.times_few_copy_counts =
                is_brief && !network.is_integer() && mapper.policy.profile().may_be_refined;
            let plan = if is_brief { Plan::brief(subject.is_segment) } else { Plan::usual() };
            let mapping = quick::best(&mapper, &Space::new(&mapper), &plan)?.mapping;
            mapping.verify(&network, &mapper.target)?;
            let outlook =
                Outlook::of(&mapper.candidates, &mapper.target, &mapping, options.objective);
            let target = mapper.target;
            Ok(Self { network, target, mapping, outlook })
        })
    }

    fn estimate(&self) -> Estimate {
        let Self { network, target, mapping, outlook } = self;
        let crossbars = |id: LayerId| {
            let own = mapping.resident(id).filter(|resident| resident.owner == id);
            let weights = own.zip(network[id].convolution());
            weights.map_or(0, |(resident, conv)| resident.crossbars(conv, target))
        };
        let layer = |id: LayerId| LayerEstimate {
            name: network[id].name.clone(),
            kind: network[id].kind(),
            segment: 0,
            copies: mapping.copies(id),
            crossbars: crossbars(id),
            cores: distinct(mapping.cores(id)).into_iter().map(|core| core.index()).collect(),
            time_ns: outlook.layers[id].time_ns,
            energy_pj: outlook.layers[id].energy_pj,
        };
        let layers = Vec::from_iter(network.ids().map(layer));
        let lower_bound_ns = largest(&spatial::lower_bounds(network, target));
        let latency_ns = outlook.latency_ns.max(lower_bound_ns);
        let leakage_mw = target.leakage(target.core_count()).total();
        Estimate {
            latency_ns,
            interval_ns: outlook.interval_ns,
            energy_pj: outlook.energy_pj + leakage_mw * (latency_ns - outlook.latency_ns),
            lower_bound_ns,
            cores: cores_at_work(&layers),
            crossbars: layers.iter().map(|layer| layer.crossbars).sum(),
            chips: 1,
            segments: 1,
            layers,
        }
    }
}

fn largest(bounds: &[Bound]) -> f64 {
    bounds.iter().map(|bound| bound.latency_ns).fold(0.0, f64::max)
}

fn cores_at_work(layers: &[LayerEstimate]) -> usize {
    distinct(&Vec::from_iter(layers.iter().flat_map(|layer| &layer.cores))).len()
}
