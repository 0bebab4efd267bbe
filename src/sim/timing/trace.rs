//! When each instruction ran, and that timeline in the trace-event JSON that Perfetto opens.

use super::chain::Chain;
use super::decode::{Decoded, Op, Stream};
use super::record::Site;
use super::{Analysis, Time, ps};
use crate::bundle::DebugInfo;
use crate::isa::{Opcode, Unit};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

pub struct Timeline {
    pub layer_names: Vec<String>,
    /// For each core, one entry for each op of its stream.
    spans: Vec<Vec<[Time; 2]>>,
    labels: Vec<Vec<Label>>,
    start: Time,
    first_core: usize,
}

#[derive(Clone, Copy)]
struct Label {
    op: Opcode,
    pc: u32,
    /// The array group or the other core.
    target: u16,
    layer: Option<u32>,
}

impl Timeline {
    pub fn new(decoded: &Decoded, debug: Option<&DebugInfo>, spans: Vec<Vec<[Time; 2]>>) -> Self {
        let layer_names = debug.map_or(Vec::new(), |debug| debug.layers.clone());
        let of_core = |(core, stream): (usize, &Stream)| {
            let mut changes =
                debug.and_then(|debug| debug.spans.get(core)).into_iter().flatten().peekable();
            let mut layer = None;
            let label = |op: &Op| {
                while let Some(&(_, next)) = changes.next_if(|change| change.0 <= op.pc) {
                    layer = ((next as usize) < layer_names.len()).then_some(next);
                }
                Label { op: op.opcode, pc: op.pc, target: op.target, layer }
            };
            stream.ops.iter().map(label).collect()
        };
        let labels = decoded.cores.iter().enumerate().map(of_core).collect();
        Self { layer_names, spans, labels, start: 0, first_core: 0 }
    }

    pub fn layer_of(&self, site: Site) -> Option<usize> {
        let label = self.labels.get(site.core as usize)?.get(site.op as usize)?;
        label.layer.map(|layer| layer as usize)
    }

    /// A layer starts with its first computation, as its transfers may be posted long before.
    /// One that only moves data starts with its first instruction.
    pub fn layer_extents(&self) -> Vec<Option<[Time; 2]>> {
        let mut extents = vec![None; self.layer_names.len()];
        for (&[start, end], label) in self.spans.iter().flatten().zip(self.labels.iter().flatten())
        {
            let Some(layer) = label.layer else { continue };
            let begin = (label.op.unit() == Unit::Transfer, start);
            let (first, last) = extents[layer as usize].get_or_insert((begin, end));
            (*first, *last) = (begin.min(*first), end.max(*last));
        }
        extents.into_iter().map(|extent| extent.map(|((_, start), end)| [start, end])).collect()
    }
}

impl Analysis {
    /// A process for each core, with a track for each unit and array group, and one for layers.
    /// For a bundle in segments, that one also has a track for each chip.
    pub fn write_trace(&self, out: &mut impl Write) -> io::Result<()> {
        let first = name(LAYERS, None, "layers");
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{first}")?;
        let layers = self.layers.iter().enumerate().filter(|(_, layer)| layer.end_ns > 0.0);
        for (track, layer) in layers {
            write!(out, ",\n{}", name(LAYERS, Some(track), &layer.name))?;
            write_span(out, &layer.name, track, [layer.start_ns, layer.end_ns])?;
        }
        self.write_turns(out)?;
        let mut tracks = BTreeMap::new();
        self.timelines.iter().try_for_each(|timeline| timeline.write(out, &mut tracks))?;
        for (core, own) in tracks {
            write!(out, ",\n{}", name(process(core), None, &format!("core {core}")))?;
            for track in own {
                let title = match track {
                    0 => "transfer".into(),
                    1 => "vector".into(),
                    _ => format!("group {}", track - 2),
                };
                write!(out, ",\n{}", name(process(core), Some(track), &title))?;
            }
        }
        out.write_all(b"\n]}\n")
    }

    fn write_turns(&self, out: &mut impl Write) -> io::Result<()> {
        let Some(Chain { segments, pipeline }) = &self.chain else { return Ok(()) };
        let track = |chip: usize| self.layers.len() + chip;
        for chip in 0..pipeline.chips {
            write!(out, ",\n{}", name(LAYERS, Some(track(chip)), &format!("chip {chip}")))?;
        }
        for turn in segments {
            let programming = [turn.program_start_ns, turn.program_start_ns + turn.program_ns];
            if turn.program_ns > 0.0 {
                write_span(
                    out,
                    &format!("program {}", turn.folder),
                    track(turn.chip),
                    programming,
                )?;
            }
            let running = [turn.run_start_ns, turn.run_start_ns + turn.run_ns];
            write_span(out, &format!("run {}", turn.folder), track(turn.chip), running)?;
        }
        Ok(())
    }
}

impl Timeline {
    /// For a segment that starts then, on a chip whose cores count from there.
    pub fn moved(self, start: Time, first_core: usize) -> Self {
        Self { start, first_core, ..self }
    }

    /// Adds the tracks that each core uses to `tracks`.
    fn write(
        &self,
        out: &mut impl Write,
        tracks: &mut BTreeMap<usize, BTreeSet<usize>>,
    ) -> io::Result<()> {
        let categories =
            Vec::from_iter(self.layer_names.iter().map(|name| json!(name).to_string()));
        for (core, (spans, labels)) in (self.first_core..).zip(self.spans.iter().zip(&self.labels))
        {
            for (span, &Label { op, pc, target, layer }) in spans.iter().zip(labels) {
                let track = match op.unit() {
                    Unit::Transfer => 0,
                    Unit::Vector => 1,
                    _ => 2 + usize::from(target),
                };
                tracks.entry(core).or_default().insert(track);
                let slice = Slice(process(core), track, span.map(|time| self.start + time));
                write!(out, ",\n{{\"name\":\"{}\",{slice},\"args\":{{\"pc\":{pc}", op.name())?;
                if op.has_peer() {
                    write!(out, ",\"core\":{}", self.first_core + usize::from(target))?;
                }
                if let Some(layer) = layer {
                    write!(out, ",\"layer\":{}", categories[layer as usize])?;
                }
                out.write_all(b"}}")?;
            }
        }
        Ok(())
    }
}

fn write_span(out: &mut impl Write, title: &str, track: usize, ns: [f64; 2]) -> io::Result<()> {
    write!(out, ",\n{{\"name\":{},{}}}", json!(title), Slice(LAYERS, track, ns.map(ps)))
}

fn process(core: usize) -> usize {
    LAYERS + 1 + core
}

/// Viewers treat process and thread 0 as the idle task.
const LAYERS: usize = 1;

fn thread(track: usize) -> usize {
    track + 1
}

fn name(process: usize, track: Option<usize>, title: &str) -> serde_json::Value {
    let kind = if track.is_some() { "thread_name" } else { "process_name" };
    let tid = thread(track.unwrap_or(0));
    json!({ "ph": "M", "name": kind, "pid": process, "tid": tid, "args": { "name": title } })
}

/// A process, a track, and a start and end.
struct Slice(usize, usize, [Time; 2]);

impl std::fmt::Display for Slice {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self(process, track, [start, end]) = *self;
        let [start, length] = [start, end - start].map(|ps| ps as f64 / 1e6);
        write!(f, r#""ph":"X","pid":{process},"tid":{},"ts":{start},"dur":{length}"#, thread(track))
    }
}
