//! Fills in `report.json` from a mapping and its timed program. The types are in `crate::report`.

pub mod efficiency;
mod experts;
mod flows;

pub use experts::experts;

use super::timed::TimedProgram;
use crate::files::Versioned;
use crate::frontend::{HostPart, Model};
use crate::options::Objective;
use crate::pim::BufferKind;
use crate::report::data::{
    Bound, BufferSpan, ChipSummary, Core, HostWork, Kernels, Layer, MultiplyAdds, Report, Timing,
    Totals, Unit,
};
use crate::report::fidelity::Ranges;
use crate::spatial::{self, LayerId, LayoutLosses, Mapping, Network, distinct};
use efficiency::{Occupancy, efficiency, with_rates};
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_bundle::Numerics;
use pimc_sim::timing::Figures;
use pimc_target::{CoreId, Target};
use std::collections::BTreeMap;
use std::ops::Range;

/// A layer's share of a core.
#[derive(Default)]
struct LayerShare {
    crossbars: usize,
    instructions: u64,
    buffers: BTreeMap<BufferKind, Range<u64>>,
    state_bytes: u64,
}

pub fn report(
    model: &Model,
    network: &Network,
    mapping: &Mapping,
    timed: &TimedProgram,
    target: &Target,
    objective: Objective,
) -> Result<Report> {
    let program = &timed.program;
    let shares = shares(mapping, timed, target)?;
    let cores: Vec<Core> =
        shares.into_iter_enumerated().map(|(id, shares)| core(id, shares, timed, target)).collect();
    let mut layers: Vec<Layer> =
        network.ids().map(|id| layer(network, mapping, target, id)).collect();
    for unit in cores.iter().flat_map(|core| &core.units) {
        layers[unit.layer].crossbars += unit.crossbars;
        layers[unit.layer].instructions += unit.instructions;
    }
    let crossbars = cores.iter().map(|core| core.crossbars).sum();
    let mut totals = Totals {
        cores: cores.iter().filter(|core| !core.instructions.is_empty()).count(),
        crossbars,
        physical_crossbars: crossbars * target.plain_core().physical_per_logical(),
        instructions: layers.iter().map(|layer| layer.instructions).sum(),
        ..Totals::default()
    };
    let grids = program.grid_sizes(target);
    let multiply_adds = multiply_adds(model, network, mapping);
    let occupancy = Occupancy::new(network, mapping, target, crossbars)?;
    let mut report = Report {
        format_version: Report::VERSION,
        model: model.name.clone(),
        numerics: if network.is_integer() { Numerics::Int8 } else { Numerics::Ideal },
        bits: network.bits,
        ranges: network.is_integer().then(|| ranges(model)),
        fidelity: Vec::new(),
        fidelity_run: None,
        objective: Some(objective),
        chip: ChipSummary {
            cores: cores.len(),
            mesh: target.mesh(),
            crossbar: target.plain_core().crossbar_size(),
            crossbars_per_core: target.plain_core().crossbars(),
            local_bytes: target.plain_core().local_bytes(),
            columns_per_weight: target
                .plain_core()
                .device()
                .map(|_| target.plain_core().cells().columns_per_weight()),
        },
        tensors: flows::tensors(network, mapping, program, &mut totals),
        traffic: flows::traffic(program),
        host: host_work(model),
        efficiency: Some(efficiency(target, 1, occupancy)),
        multiply_adds,
        segments: Vec::new(),
        pipeline: None,
        state: None,
        experts: None,
        layers,
        cores,
        totals,
        kernels: Some(Kernels { cells: grids.cells, stored: grids.stored }),
        timing: bounded_by(spatial::lower_bounds(network, target)),
    };
    set_figures(&mut report, &timed.figures);
    Ok(report)
}

fn ranges(model: &Model) -> Ranges {
    if model.calibrated.is_nominal {
        Ranges::Nominal
    } else if model.calibrated.ranges.is_empty() {
        Ranges::Stated
    } else {
        Ranges::Calibrated
    }
}

/// With no figures yet.
pub fn bounded_by(bounds: Vec<spatial::Bound>) -> Timing {
    let bound = |spatial::Bound { name, latency_ns, assumes }| Bound {
        name: name.into(),
        latency_ns,
        assumes: assumes.into(),
    };
    Timing { bounds: bounds.into_iter().map(bound).collect(), ..Timing::default() }
}

/// Sets all that a report says of time and energy.
pub fn set_figures(report: &mut Report, figures: &Figures) {
    let bounds = std::mem::take(&mut report.timing.bounds);
    let largest = bounds.iter().map(|bound| bound.latency_ns).fold(0.0, f64::max);
    report.timing = Timing {
        latency_ns: figures.latency_ns,
        interval_ns: figures.interval_ns,
        energy_pj: figures.energy_pj,
        zero_energy: figures.zero_energy.clone(),
        bounds,
        bound_ratio: if largest > 0.0 { figures.latency_ns / largest } else { 1.0 },
    };
    for (index, layer) in report.layers.iter_mut().enumerate() {
        layer.energy_pj = Some(figures.layer_pj.get(index).copied().unwrap_or(0.0));
    }
    let sized = report.efficiency.take();
    report.efficiency = sized.map(|sized| with_rates(sized, &report.multiply_adds, figures));
    report.state = report.state.take().map(|state| state.costing(figures));
}

/// Its crossbars, instructions and energy are left for the caller to add up.
fn layer(network: &Network, mapping: &Mapping, target: &Target, id: LayerId) -> Layer {
    let layer = &network[id];
    let resident = mapping.resident(id);
    Layer {
        name: layer.name.clone(),
        onnx_nodes: layer.origins.clone(),
        op: layer.kind().into(),
        replicas: mapping.copies(id),
        crossbars: 0,
        cores: distinct(mapping.cores(id)).into_iter().map(CoreId::index).collect(),
        instructions: 0,
        energy_pj: None,
        unfolding: resident.map(|resident| resident.layout.to_string()),
        layout_loss_db: resident.zip(layer.convolution()).and_then(|(resident, conv)| {
            Some(LayoutLosses::new(conv, target.plain_core())?.of(&resident.layout))
        }),
        weight_bits: (layer.convolution())
            .and_then(|conv| conv.linear.weights.bits())
            .filter(|&bits| bits < network.bits),
        crossbars_of: resident
            .filter(|resident| resident.owner != id)
            .map(|resident| resident.owner.index()),
    }
}

fn shares(
    mapping: &Mapping,
    timed: &TimedProgram,
    target: &Target,
) -> Result<IndexVec<CoreId, BTreeMap<LayerId, LayerShare>>> {
    let TimedProgram { program, outlines, .. } = timed;
    let mut cores: IndexVec<CoreId, BTreeMap<LayerId, LayerShare>> =
        outlines.iter().map(|_| BTreeMap::new()).collect();
    for (core, outline) in outlines.iter_enumerated() {
        let ends =
            outline.spans.iter().skip(1).map(|span| span.start).chain([outline.instructions]);
        for (span, end) in outline.spans.iter().zip(ends) {
            cores[core].entry(span.layer).or_default().instructions += u64::from(end - span.start);
        }
        for group in &program.plan.groups[core] {
            let owner = mapping.residents[group.resident].owner;
            cores[core].entry(owner).or_default().crossbars +=
                group.crossbars(target.core(core).cells());
        }
    }
    for (id, buffer) in program.plan.buffers.iter_enumerated() {
        let start = u64::from(program.address(program.plan.start_of(id))?);
        let end = start + buffer.bytes as u64;
        let place = program.flows.stops[buffer.stop].stop.kind;
        let share = cores[buffer.core].entry(buffer.layer).or_default();
        share.state_bytes += if place == BufferKind::State { end - start } else { 0 };
        let span = share.buffers.entry(place).or_insert(start..end);
        *span = span.start.min(start)..span.end.max(end);
    }
    Ok(cores)
}

fn core(
    id: CoreId,
    shares: BTreeMap<LayerId, LayerShare>,
    timed: &TimedProgram,
    target: &Target,
) -> Core {
    let spans = shares.values().flat_map(|share| share.buffers.values());
    let local_bytes = spans.map(|span| span.end).fold(0, u64::max);
    let span = |(place, span): (BufferKind, Range<u64>)| BufferSpan {
        buffer: place.buffer().into(),
        address: span.start,
        bytes: span.end - span.start,
    };
    let unit =
        |(layer, LayerShare { crossbars, instructions, buffers, .. }): (LayerId, LayerShare)| {
            Unit {
                layer: layer.index(),
                crossbars,
                instructions,
                buffers: buffers.into_iter().map(span).collect(),
            }
        };
    Core {
        id: id.index(),
        position: target.position(id),
        crossbars: shares.values().map(|share| share.crossbars).sum(),
        local_bytes,
        state_bytes: Some(shares.values().map(|share| share.state_bytes).sum())
            .filter(|&bytes| bytes > 0),
        instructions: timed.outlines[id]
            .opcodes
            .iter()
            .map(|(&name, &count)| (name.into(), count))
            .collect(),
        units: shares.into_iter().map(unit).collect(),
    }
}

fn multiply_adds(model: &Model, network: &Network, mapping: &Mapping) -> MultiplyAdds {
    let on = |crossbars: bool| {
        let layers = network.ids().filter(|&id| mapping.resident(id).is_some() == crossbars);
        layers.map(|id| network[id].multiply_adds()).sum()
    };
    MultiplyAdds { crossbar: on(true), vector: on(false), host: host_multiply_adds(model) }
}

pub fn host_multiply_adds(model: &Model) -> u64 {
    [&model.host_before, &model.host_after]
        .into_iter()
        .flatten()
        .map(|part| part.multiply_adds)
        .sum()
}

pub fn host_work(model: &Model) -> HostWork {
    let operators =
        |part: &Option<HostPart>| part.as_ref().map_or(vec![], |part| part.operators.clone());
    HostWork { before: operators(&model.host_before), after: operators(&model.host_after) }
}
