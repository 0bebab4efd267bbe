//! The report of a model in segments, from those of the segments.

use super::cache::CompiledSegment;
use crate::compile::report::efficiency::{Occupancy, efficiency};
use crate::compile::report::{bounded_by, host_multiply_adds, host_work, set_figures};
use crate::frontend::Model;
use crate::graph::Graph;
use crate::options::Objective;
use crate::report::Report;
use crate::report::data::{
    Core, Kernels, Layer, MultiplyAdds, Segment, Stop, Tensor, Totals, Traffic, Unit,
};
use crate::spatial::segment;
use pimc_base::Result;
use pimc_sim::timing::Figures;
use pimc_sim::timing::chain::Chain;
use std::collections::BTreeMap;

/// Where a segment's layers and cores start among those of all.
#[derive(Clone, Copy)]
struct Offsets {
    layer: usize,
    core: usize,
}

/// `graph` is that of the whole model.
pub fn report(
    model: &Model,
    graph: &Graph,
    objective: Objective,
    parts: &[CompiledSegment],
    figures: &Figures,
    Chain { segments, pipeline }: Chain,
) -> Result<Report> {
    let target = &parts[0].artifacts.target;
    let mut whole = empty(model, &parts[0].artifacts.report);
    let mut occupancy = Occupancy::default();
    for (CompiledSegment { artifacts, .. }, turn) in parts.iter().zip(segments) {
        let own = &artifacts.report;
        let offsets = Offsets { layer: whole.layers.len(), core: turn.chip * own.chip.cores };
        add_layers(&mut whole, own, offsets);
        add_cores(&mut whole, own, offsets);
        add_totals(&mut whole, own);
        let layers = own.layers.iter().map(|layer| layer.name.clone()).collect();
        whole.segments.push(Segment { layers, turn });
        occupancy = occupancy.and(Occupancy::new(
            &artifacts.network,
            &artifacts.mapping,
            &artifacts.target,
            own.totals.crossbars,
        )?);
    }
    whole.totals.cores = whole.cores.iter().filter(|core| !core.instructions.is_empty()).count();
    let mut report = Report {
        objective: Some(objective),
        traffic: by_pair(&whole.traffic),
        efficiency: Some(efficiency(target, pipeline.chips, occupancy)),
        timing: bounded_by(segment::lower_bounds(
            graph,
            &model.state,
            &model.context,
            target,
            pipeline.chips,
        )),
        pipeline: Some(pipeline),
        ..whole
    };
    set_figures(&mut report, figures);
    Ok(report)
}

fn empty(model: &Model, first: &Report) -> Report {
    Report {
        layers: Vec::new(),
        cores: Vec::new(),
        tensors: Vec::new(),
        traffic: Vec::new(),
        host: host_work(model),
        multiply_adds: MultiplyAdds { host: host_multiply_adds(model), ..MultiplyAdds::default() },
        totals: Totals::default(),
        kernels: Some(Kernels { cells: 0, stored: 0 }),
        ..first.clone()
    }
}

fn add_layers(whole: &mut Report, own: &Report, offsets: Offsets) {
    whole.layers.extend(own.layers.iter().map(|layer| Layer {
        cores: layer.cores.iter().map(|core| offsets.core + core).collect(),
        crossbars_of: layer.crossbars_of.map(|owner| offsets.layer + owner),
        ..layer.clone()
    }));
    let stop =
        |stop: &Stop| Stop { layer: stop.layer.map(|own| offsets.layer + own), ..stop.clone() };
    whole.tensors.extend(own.tensors.iter().map(|tensor| Tensor {
        name: tensor.name.clone(),
        layer: offsets.layer + tensor.layer,
        bytes: tensor.bytes,
        flow: tensor.flow.iter().map(stop).collect(),
    }));
}

fn add_cores(whole: &mut Report, own: &Report, offsets: Offsets) {
    for core in &own.cores {
        let id = offsets.core + core.id;
        if id == whole.cores.len() {
            let instructions = BTreeMap::new();
            let units = Vec::new();
            whole.cores.push(Core { id, instructions, units, ..*core });
        }
        let total = &mut whole.cores[id];
        total.crossbars = total.crossbars.max(core.crossbars);
        total.local_bytes = total.local_bytes.max(core.local_bytes);
        for (opcode, count) in &core.instructions {
            *total.instructions.entry(opcode.clone()).or_default() += count;
        }
        let moved = |unit: &Unit| Unit { layer: offsets.layer + unit.layer, ..unit.clone() };
        total.units.extend(core.units.iter().map(moved));
    }
    whole.traffic.extend(own.traffic.iter().map(|link| link.on_cores_from(offsets.core)));
}

fn add_totals(whole: &mut Report, own: &Report) {
    let sum = &mut whole.totals;
    let more = &own.totals;
    sum.crossbars += more.crossbars;
    sum.physical_crossbars += more.physical_crossbars;
    sum.instructions += more.instructions;
    sum.global_read_bytes += more.global_read_bytes;
    sum.global_write_bytes += more.global_write_bytes;
    sum.noc_bytes += more.noc_bytes;
    sum.spill_bytes += more.spill_bytes;
    whole.multiply_adds.crossbar += own.multiply_adds.crossbar;
    whole.multiply_adds.vector += own.multiply_adds.vector;
    if let Some((sum, more)) = whole.kernels.as_mut().zip(own.kernels.as_ref()) {
        sum.cells += more.cells;
        sum.stored += more.stored;
    }
}

fn by_pair(links: &[Traffic]) -> Vec<Traffic> {
    let mut sent = BTreeMap::<_, u64>::new();
    links.iter().for_each(|link| *sent.entry((link.from, link.to)).or_default() += link.bytes);
    sent.into_iter().map(|((from, to), bytes)| Traffic { from, to, bytes }).collect()
}
