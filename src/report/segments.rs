//! What the summary and `pimc time` say of a model in segments.

use pimc_base::text::{bytes, count, counted, duration, energy, significant, table};
use pimc_sim::timing::chain::{Chain, Pipeline, SegmentRun};

/// A table with a row for each segment.
pub fn turns(chain: &Chain) -> String {
    let rows = chain.segments.iter().map(|turn| {
        let counts = [turn.chip, turn.crossbars, turn.written_crossbars].map(|n| count(n as u64));
        let times = [turn.link_ns, turn.program_ns, turn.run_ns].map(duration);
        [turn.folder.clone()].into_iter().chain(counts).chain(times).collect()
    });
    let header =
        ["segment", ">chip", ">crossbars", ">written", ">link", ">programming", ">running"];
    table(&header, rows)
}

/// Labelled sentences on the whole chain.
pub fn facts(chain: &Chain) -> Vec<(&'static str, String)> {
    let Pipeline { chips, batch, global_bytes, samples_until_worn, .. } = chain.pipeline;
    let segments = format!(
        "{} on {}, with {} of global memory",
        chain.segments.len(),
        counted(chips, "chip"),
        bytes(global_bytes)
    );
    let mut facts = vec![("segments", segments)];
    if batch > 1 {
        facts.push(("batch", format!("{batch} samples, and the latency is that of them all")));
    }
    facts.extend(programming(chain).map(|text| ("programming", text)));
    if let Some(samples) = samples_until_worn {
        let samples = if samples < 1e15 { count(samples as u64) } else { format!("{samples:.3e}") };
        facts.push(("wear", format!("the most-written cell lasts {samples} samples")));
    }
    if chips > 1 {
        facts.push(("balance", balance(&chain.pipeline.chip_interval_ns)));
    }
    facts
}

fn programming(chain: &Chain) -> Option<String> {
    let batch = chain.pipeline.batch as f64;
    let each = |part: fn(&SegmentRun) -> f64| chain.segments.iter().map(part).sum::<f64>() / batch;
    let read = each(|turn| turn.program_bytes as f64);
    (read > 0.0).then(|| {
        format!(
            "{} and {} a sample, for {} of weights",
            duration(each(|turn| turn.program_ns)),
            energy(each(|turn| turn.program_pj)),
            bytes(read.round() as u64),
        )
    })
}

fn balance(intervals: &[f64]) -> String {
    let mean = intervals.iter().sum::<f64>() / intervals.len() as f64;
    let slowest = intervals.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
    let (chip, ns) = slowest.unwrap_or_default();
    let ratio = significant(if mean > 0.0 { ns / mean } else { 1.0 });
    format!("chip {chip} is the slowest, at {} a sample, {ratio} times the mean", duration(ns))
}
