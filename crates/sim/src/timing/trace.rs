//! A timeline in the trace-event JSON that Perfetto opens.
//!
//! Perfetto drops slices that overlap on one track without nesting. On a physical chip an array group
//! begins an `mvmul` while earlier ones are still in flight, so each unit gets as many tracks, its
//! *lanes*, as it ever has instructions in flight, and an instruction takes the first that is free.

use super::chain::Chain;
use super::timeline::{Event, Label, Timeline};
use super::{Analysis, Ps, ps};
use pimc_target::isa::Unit;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Viewers treat process and thread 0 as the idle task.
const LAYERS: usize = 1;

impl Analysis {
    /// A process for each core, with tracks for each unit and array group, and one for layers.
    /// For a bundle in segments, that one also has a track for each chip.
    pub fn write_trace(&self, out: &mut impl Write) -> io::Result<()> {
        let first = name(LAYERS, None, "layers");
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{first}")?;
        let layers = self.layers.iter().enumerate().filter(|(_, layer)| layer.end_ns > 0.0);
        for (track, layer) in layers {
            write!(out, ",\n{}", name(LAYERS, Some(track), &layer.name))?;
            write_span(out, &layer.name, track, [layer.start_ns, layer.end_ns])?;
        }
        self.write_segments(out)?;
        self.write_cores(out)?;
        out.write_all(b"\n]}\n")
    }

    fn write_segments(&self, out: &mut impl Write) -> io::Result<()> {
        let Some(Chain { segments, pipeline }) = &self.chain else { return Ok(()) };
        let track = |chip: usize| self.layers.len() + chip;
        for chip in 0..pipeline.chips {
            write!(out, ",\n{}", name(LAYERS, Some(track(chip)), &format!("chip {chip}")))?;
        }
        for run in segments {
            let programming = [run.program_start_ns, run.program_start_ns + run.program_ns];
            if run.program_ns > 0.0 {
                let title = format!("program {}", run.folder);
                write_span(out, &title, track(run.chip), programming)?;
            }
            let running = [run.run_start_ns, run.run_start_ns + run.run_ns];
            write_span(out, &format!("run {}", run.folder), track(run.chip), running)?;
        }
        Ok(())
    }

    fn write_cores(&self, out: &mut impl Write) -> io::Result<()> {
        // A first pass counts the lanes, so that those of one unit get adjacent numbers.
        let mut needed = Lanes::default();
        for event in self.timelines.iter().flat_map(Timeline::events) {
            needed.take(&event);
        }
        let most_lanes = needed.most();
        let track = |unit: usize, lane: usize| unit * most_lanes + lane;

        let mut lanes = Lanes::default();
        for timeline in &self.timelines {
            let layers = Vec::from_iter(timeline.layer_names.iter().map(|n| json!(n).to_string()));
            for event in timeline.events() {
                let own = track(unit_of(event.label), lanes.take(&event));
                write_instruction(out, &event, own, &layers)?;
            }
        }
        for (&core, units) in &lanes.ends {
            write!(out, ",\n{}", name(process(core), None, &format!("core {core}")))?;
            for (&unit, ends) in units {
                for lane in 0..ends.len() {
                    let title = lane_name(unit, lane);
                    write!(out, ",\n{}", name(process(core), Some(track(unit, lane)), &title))?;
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Lanes {
    /// For each core and each of its units, when the last slice of each lane ends.
    ends: BTreeMap<usize, BTreeMap<usize, Vec<Ps>>>,
}

impl Lanes {
    fn take(&mut self, event: &Event) -> usize {
        let [start, end] = event.span;
        let units = self.ends.entry(event.core).or_default();
        let ends = units.entry(unit_of(event.label)).or_default();
        let lane = ends.iter().position(|&busy_until| busy_until <= start).unwrap_or(ends.len());
        ends.resize(ends.len().max(lane + 1), end);
        ends[lane] = end;
        lane
    }

    fn most(&self) -> usize {
        self.ends.values().flat_map(BTreeMap::values).map(Vec::len).fold(1, usize::max)
    }
}

fn unit_of(label: Label) -> usize {
    match label.op.unit() {
        Unit::Transfer => 0,
        Unit::Vector => 1,
        _ => 2 + usize::from(label.target),
    }
}

fn lane_name(unit: usize, lane: usize) -> String {
    let unit = match unit {
        0 => "transfer".into(),
        1 => "vector".into(),
        _ => format!("group {}", unit - 2),
    };
    if lane == 0 { unit } else { format!("{unit}, lane {}", lane + 1) }
}

/// `layers` are their names as JSON strings.
fn write_instruction(
    out: &mut impl Write,
    event: &Event,
    track: usize,
    layers: &[String],
) -> io::Result<()> {
    let Label { op, pc, layer, .. } = event.label;
    let slice = Slice { process: process(event.core), track, span: event.span };
    write!(out, ",\n{{\"name\":\"{}\",{slice},\"args\":{{\"pc\":{pc}", op.name())?;
    if let Some(peer) = event.peer {
        write!(out, ",\"core\":{peer}")?;
    }
    if let Some(layer) = layer {
        write!(out, ",\"layer\":{}", layers[layer as usize])?;
    }
    out.write_all(b"}}")
}

fn write_span(out: &mut impl Write, title: &str, track: usize, ns: [f64; 2]) -> io::Result<()> {
    let slice = Slice { process: LAYERS, track, span: ns.map(ps) };
    write!(out, ",\n{{\"name\":{},{slice}}}", json!(title))
}

fn process(core: usize) -> usize {
    LAYERS + 1 + core
}

fn thread(track: usize) -> usize {
    track + 1
}

fn name(process: usize, track: Option<usize>, title: &str) -> serde_json::Value {
    let kind = if track.is_some() { "thread_name" } else { "process_name" };
    let tid = thread(track.unwrap_or(0));
    json!({ "ph": "M", "name": kind, "pid": process, "tid": tid, "args": { "name": title } })
}

struct Slice {
    process: usize,
    track: usize,
    span: [Ps; 2],
}

impl std::fmt::Display for Slice {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { process, track, span } = *self;
        // Perfetto keeps whole nanoseconds. Left to round a start and a length apart, it could push
        // a slice's end past the start of the next.
        let [start_ns, end_ns] = span.map(|ps| (ps + 500) / 1000);
        let [start, length] = [start_ns, end_ns - start_ns].map(|ns| ns as f64 / 1e3);
        write!(f, r#""ph":"X","pid":{process},"tid":{},"ts":{start},"dur":{length}"#, thread(track))
    }
}
