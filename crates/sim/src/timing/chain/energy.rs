//! The energy of one sample of a batch, over all segments and chips.

use super::{Chain, TimedSegment};
use crate::timing::{ComponentEnergy, Figures};

/// With no interval. Every chip leaks for the whole latency, which the batch's samples share.
pub fn of_sample(parts: &[TimedSegment], chain: &Chain, latency_ns: f64, link_pj: f64) -> Figures {
    let first = parts[0].figures;
    let batch = chain.pipeline.batch as f64;
    let leaking_ns = latency_ns * chain.pipeline.chips as f64 / batch;
    let leak = if first.latency_ns > 0.0 { leaking_ns / first.latency_ns } else { 0.0 };
    let mut energy =
        summed(&Vec::from_iter(parts.iter().map(|part| &part.figures.energy[..])), leak);
    let program_pj: f64 = chain.segments.iter().map(|run| run.program_pj).sum();
    if chain.segments.iter().any(|run| run.written_crossbars > 0) {
        energy.push(dynamic_only("programming", program_pj / batch));
    }
    if chain.pipeline.chips > 1 {
        energy.push(dynamic_only("chip links", link_pj));
    }
    let omitted_leakage_pj = first.omitted_leakage_pj * leak;
    Figures { omitted_leakage_pj, ..Figures::new(latency_ns, energy) }
}

/// Each segment lists the same components. `leak` scales the first one's static energy.
fn summed(segments: &[&[ComponentEnergy]], leak: f64) -> Vec<ComponentEnergy> {
    let component = |(index, first): (usize, &ComponentEnergy)| {
        let each = || segments.iter().map(|own| &own[index]);
        ComponentEnergy {
            component: first.component,
            dynamic_pj: each().map(|one| one.dynamic_pj).sum(),
            static_pj: first.static_pj * leak,
            in_use: each().any(|one| one.in_use),
            parts: summed(&Vec::from_iter(each().map(|one| &one.parts[..])), leak),
        }
    };
    segments[0].iter().enumerate().map(component).collect()
}

fn dynamic_only(component: &'static str, dynamic_pj: f64) -> ComponentEnergy {
    ComponentEnergy { component, dynamic_pj, static_pj: 0.0, in_use: true, parts: Vec::new() }
}
