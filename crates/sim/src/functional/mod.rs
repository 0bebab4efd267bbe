//! The functional simulator: it executes a bundle's programs, and checks every access.
//!
//! It knows nothing of time. Each [`core`] runs until it needs another, and the [`machine`] pairs
//! the two ends of a message and finds deadlocks. [`memory`] refuses a read of what was never
//! written, and [`races`] an access to global memory whose order would depend on timing, so a run
//! that passes gives the same values on any chip. [`ideal`] and [`integer`] are the two arithmetics.

mod core;
mod dependence;
mod fault;
mod global;
mod ideal;
mod integer;
mod machine;
pub(super) mod matvec;
mod memory;
mod operation;
mod races;
mod registers;
mod state;
mod tensors;

pub use dependence::works_on_sample;
pub use tensors::Observed;

use crate::analog::{Crossbars, Mvmul, Workspace};
use fault::{Fault, Site};
use pimc_base::Monitor;
use pimc_bundle::{MappedBundle, Numerics, Piece, Probe, RangeCheck};
use pimc_target::isa::Unit;
use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// This many samples overlap on one machine. Machines run side by side.
const SAMPLES_PER_MACHINE: usize = 8;
/// A slow run is spread over this many, if it has the samples.
const FEWEST_MACHINES: usize = 4;

/// The error says what an instruction did wrong; the machine adds where.
type Fallible<T = ()> = Result<T, String>;

/// One sample's values for each input port, in the manifest's order.
pub type Feed<'a> = Vec<Values<'a>>;

pub enum Values<'a> {
    /// From the host. An integer port rounds them to its scale.
    Real(Cow<'a, [f32]>),
    /// As an earlier segment left them. An `f32` would round a 32-bit sum.
    Held(&'a [f64]),
}

/// What the chip made of one sample, by name.
#[derive(Default)]
pub struct Results {
    pub ports: BTreeMap<String, Observed>,
    pub tensors: BTreeMap<String, Observed>,
    /// Only for the last sample: the state that it leaves, by the names of the inputs.
    pub state: BTreeMap<String, Observed>,
}

/// Where the results of an int8 `mvmul` come from.
#[derive(Default, Clone, Copy)]
pub enum Products<'a> {
    #[default]
    Exact,
    /// Exact, and each one's inputs are shown to a function, with buffers for its use.
    Watched(&'a (dyn Fn(Mvmul, &[i64], &mut Workspace) + Sync)),
    Analog(&'a Crossbars),
}

/// What all machines of a run have in common.
struct RunContext<'a> {
    bundle: &'a MappedBundle,
    probes: &'a [Probe],
    products: Products<'a>,
    start: &'a state::Start<'a>,
    monitor: &'a Monitor,
    port_cells: Vec<Range<usize>>,
    /// For each core, ascending: an instruction, and what to look at before it runs.
    watches: Vec<Vec<(usize, Watch<'a>)>>,
}

enum Watch<'a> {
    Piece { probe: usize, piece: &'a Piece },
    Range(&'a RangeCheck),
}

/// What enters the chip.
pub struct Inputs<'a> {
    pub samples: Vec<Feed<'a>>,
    pub start: Box<state::Start<'a>>,
    /// The samples that came before these, in earlier runs.
    pub earlier: usize,
}

pub fn execute(
    bundle: &MappedBundle,
    Inputs { samples, start, earlier }: &Inputs,
    probes: &[Probe],
    products: Products,
    monitor: &Monitor,
) -> Result<Vec<Results>, Fault> {
    for (core, program) in bundle.programs.cores.iter().enumerate() {
        if program.last().is_some_and(|last| last.op.unit() == Unit::Scalar) {
            let site = Site { core, instruction: program.len() - 1, sample: 0 };
            return Err(Fault::At(site, "a program may not end in a scalar instruction".into()));
        }
    }
    let port_cells = global::port_cells(&bundle.manifest);
    let watches = watches(bundle, probes)?;
    let context = RunContext { bundle, probes, products, start, monitor, port_cells, watches };
    let each = match products {
        // Steps that share a state need one machine.
        _ if !start.is_empty() => usize::MAX,
        Products::Exact => SAMPLES_PER_MACHINE,
        // These are slow, and it is for an exact run to show that samples can overlap.
        Products::Watched(_) | Products::Analog(_) => {
            samples.len().div_ceil(FEWEST_MACHINES).clamp(1, SAMPLES_PER_MACHINE)
        }
    };
    let batches = samples.par_chunks(each).enumerate();
    let finished = AtomicUsize::new(0);
    let run = |(index, batch): (usize, &[Feed])| {
        let results = run_batch(&context, earlier + index * each, batch)?;
        let done = finished.fetch_add(batch.len(), Ordering::Relaxed) + batch.len();
        monitor.progress("samples", done, samples.len())?;
        Ok(results)
    };
    // Collected whole, so that the fault is the first batch's whatever the thread count.
    let batches: Vec<Result<_, Fault>> = batches.map(run).collect();
    Ok(batches.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

fn watches<'a>(
    bundle: &'a MappedBundle,
    probes: &'a [Probe],
) -> Result<Vec<Vec<(usize, Watch<'a>)>>, Fault> {
    let programs = &bundle.programs.cores;
    let mut watches: Vec<Vec<_>> = programs.iter().map(|_| Vec::new()).collect();
    for (probe, Probe { name, pieces, .. }) in probes.iter().enumerate() {
        for piece in pieces {
            let core = piece.core as usize;
            let after = piece.after as usize;
            if programs.get(core).is_none_or(|program| after > program.len()) {
                return Err(Fault::Whole(format!("debug.json puts {name} outside the programs")));
            }
            watches[core].push((after, Watch::Piece { probe, piece }));
        }
    }
    if bundle.manifest.numerics == Numerics::Ideal {
        for check in &bundle.manifest.range_checks {
            for &(core, instruction) in &check.sites {
                watches[core as usize].push((instruction as usize, Watch::Range(check)));
            }
        }
    }
    watches.iter_mut().for_each(|own| own.sort_by_key(|&(instruction, _)| instruction));
    Ok(watches)
}

fn run_batch(context: &RunContext, first: usize, batch: &[Feed]) -> Result<Vec<Results>, Fault> {
    let manifest = &context.bundle.manifest;
    let global = global::Global::new(context.bundle, &context.port_cells, batch.len());
    let mut global = global.map_err(Fault::Resources)?;
    for (sample, feed) in batch.iter().enumerate() {
        for (port, values) in manifest.inputs.iter().zip(feed) {
            global.feed(sample, port, values);
        }
    }
    let captures = || context.probes.iter().map(|probe| tensors::Capture::new(probe, manifest));
    let mut shared = core::Shared {
        context,
        samples: first..first + batch.len(),
        global,
        captures: batch.iter().map(|_| captures().collect()).collect(),
        ideal: ideal::Ideal::default(),
        integer: integer::Integer::new(matches!(context.products, Products::Analog(_))),
        analog: Workspace::default(),
    };
    let cores = machine::run(&mut shared)?;
    let results = shared.captures.into_iter().enumerate().map(|(sample, captures)| {
        let ports = manifest.outputs.iter();
        let ports = ports.map(|port| Ok((port.name.clone(), shared.global.collect(sample, port)?)));
        let tensors = captures.into_iter().map(tensors::Capture::finish).collect();
        let left = manifest.state.iter().filter(|_| sample + 1 == batch.len());
        let state = left.map(|state| {
            Ok((state.pair.input.clone(), state::collect(state.kept(), manifest, &cores)?))
        });
        Ok(Results {
            ports: ports.collect::<Fallible<_>>()?,
            tensors,
            state: state.collect::<Fallible<_>>()?,
        })
    });
    results.collect::<Fallible<_>>().map_err(Fault::Whole)
}
