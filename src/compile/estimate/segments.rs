//! The estimate of a model in segments: each is mapped alone, and they are laid end to end.
//!
//! It takes a reprogrammed chip to write all of each segment's weights, where the simulator leaves
//! those that can stay, and takes the mesh to carry them for nothing.

use super::{Estimate, LayerEstimate, Mapped, cores_at_work, largest};
use crate::compile::segments::{SegmentKey, cut, in_parallel};
use crate::frontend::Model;
use crate::options::Options;
use crate::spatial::segment::{self, Segment, Segmentation};
use crate::spatial::spec::MappingSpec;
use pimc_base::Result;
use pimc_target::{Charge, Chip};

/// For the best of the cuts that a compile would try.
pub fn estimate(
    model: &Model,
    chip: &Chip,
    given: &Options,
    spec: &MappingSpec,
) -> Result<Estimate> {
    let (segmentation, options) = cut(model, chip, given, spec)?;
    let score =
        |one: &Estimate| options.objective.figure(one.latency_ns, one.interval_ns, one.energy_pj);
    segmentation.best(score, |cuts| {
        let parts = in_parallel(cuts, |own| {
            let key = SegmentKey::new(own, cuts, &options);
            let mapped = key.with_subject(model, &segmentation, spec, |subject| {
                Mapped::new(model, segmentation.target.chip(), &key.options(&options), subject)
            })?;
            let takes_turns = segment::turns_on(cuts, own.chip) > 1;
            let programming = if takes_turns { programming(&mapped)? } else { Charge::default() };
            Ok(SegmentEstimate { running: mapped.estimate(), programming })
        })?;
        let batch = if segment::reprograms(cuts) { options.batch } else { 1 };
        Ok(end_to_end(model, &segmentation, cuts, parts, batch))
    })
}

struct SegmentEstimate {
    /// As if it were a whole model.
    running: Estimate,
    programming: Charge,
}

/// Global memory is read once for all copies of a matrix, while the cores write side by side.
fn programming(Mapped { network, target, mapping, .. }: &Mapped) -> Result<Charge> {
    let mut writing_ns = vec![0.0; target.core_count()];
    let mut bytes = 0;
    let mut pj = 0.0;
    for resident in &mapping.residents {
        let conv = resident.weights(network)?;
        let slices = resident.layout.slices(conv);
        let repeats = resident.layout.in_core_copies as f64;
        for (lane, (&id, slice)) in resident.cores.iter().zip(slices.iter().cycle()).enumerate() {
            let core = target.core(id);
            let unfolded = resident.layout.unfold(conv, slice, core.cells());
            for rows in unfolded.groups() {
                let bits = conv.linear.weights.bits();
                let matrix = core.price_programming(rows.len(), unfolded.columns, bits);
                writing_ns[id.index()] += repeats * matrix.charge.ns;
                pj += repeats * matrix.charge.pj;
                if lane < slices.len() {
                    bytes += matrix.bytes;
                }
            }
        }
    }
    let reading = target.shared_costs().read_global(bytes);
    Ok(Charge { ns: writing_ns.into_iter().fold(reading.ns, f64::max), pj: pj + reading.pj })
}

/// By the rules of `docs/segments.md`.
fn end_to_end(
    model: &Model,
    Segmentation { fused, target, .. }: &Segmentation,
    cuts: &[Segment],
    parts: Vec<SegmentEstimate>,
    batch: usize,
) -> Estimate {
    let chips = segment::chips(cuts);
    let mut now_ns = 0.0;
    let mut chip_intervals_ns = vec![0.0; chips];
    let mut slowest_link_ns = 0.0;
    let mut dynamic_pj = 0.0;
    let mut layers = Vec::new();
    for (index, (own, SegmentEstimate { running, programming })) in
        cuts.iter().zip(parts).enumerate()
    {
        if index > 0 && cuts[index - 1].chip != own.chip {
            let link = target.shared_costs().between_chips(fused.crossing(own.ops.start) as u64);
            slowest_link_ns = link.interval_ns.max(slowest_link_ns);
            dynamic_pj += link.energy_pj;
            // The chip programs its first segment while the batch is on its way.
            now_ns = programming.ns.max(now_ns + link.batch_ns(batch));
        } else {
            now_ns += programming.ns;
        }
        let run_ns = running.latency_ns + (batch - 1) as f64 * running.interval_ns;
        now_ns += run_ns;
        chip_intervals_ns[own.chip] += match segment::turns_on(cuts, own.chip) {
            1 => running.interval_ns,
            _ => (programming.ns + run_ns) / batch as f64,
        };
        dynamic_pj += programming.pj / batch as f64;
        let first_core = own.chip * target.core_count();
        layers.extend(running.layers.into_iter().map(|layer| LayerEstimate {
            segment: index,
            cores: layer.cores.iter().map(|core| first_core + core).collect(),
            ..layer
        }));
    }
    dynamic_pj += layers.iter().map(|layer| layer.energy_pj).sum::<f64>();
    let lower_bound_ns =
        largest(&segment::lower_bounds(&fused.graph, &model.state, &model.context, target, chips));
    let latency_ns = lower_bound_ns.max(now_ns);
    let leaking_ns = latency_ns * chips as f64 / batch as f64;
    Estimate {
        latency_ns,
        interval_ns: chip_intervals_ns.into_iter().fold(slowest_link_ns, f64::max),
        energy_pj: dynamic_pj + target.leakage(target.core_count()).total() * leaking_ns,
        lower_bound_ns,
        cores: cores_at_work(&layers),
        crossbars: layers.iter().map(|layer| layer.crossbars).sum(),
        chips,
        segments: cuts.len(),
        layers,
    }
}
