//! When each instruction ran, and so when each layer did.

use super::Ps;
use super::decode::{CoreOps, Decoded, Op};
use super::record::OpId;
use pimc_bundle::DebugInfo;
use pimc_target::isa::{Opcode, Unit};

/// The ops of one run, each with its times and its layer.
pub struct Timeline {
    pub layer_names: Vec<String>,
    /// For each core, one entry for each op of its stream.
    spans: Vec<Vec<[Ps; 2]>>,
    labels: Vec<Vec<Label>>,
    start: Ps,
    first_core: usize,
}

/// What a trace shows of an op.
#[derive(Clone, Copy)]
pub struct Label {
    pub op: Opcode,
    pub pc: u32,
    /// The array group or the other core.
    pub target: u16,
    pub layer: Option<u32>,
}

/// One run of an instruction.
pub struct Event {
    pub core: usize,
    /// The other core of a message.
    pub peer: Option<usize>,
    pub span: [Ps; 2],
    pub label: Label,
}

impl Timeline {
    pub fn new(decoded: &Decoded, debug: Option<&DebugInfo>, spans: Vec<Vec<[Ps; 2]>>) -> Self {
        let layer_names = debug.map_or(Vec::new(), |debug| debug.layers.clone());
        let of_core = |(core, stream): (usize, &CoreOps)| {
            let mut changes =
                debug.and_then(|debug| debug.spans.get(core)).into_iter().flatten().peekable();
            let mut layer = None;
            let label = |op: &Op| {
                while let Some(&(_, next)) = changes.next_if(|change| change.0 <= op.pc) {
                    layer = Some(next).filter(|&next| (next as usize) < layer_names.len());
                }
                Label { op: op.opcode, pc: op.pc, target: op.target, layer }
            };
            stream.ops.iter().map(label).collect()
        };
        let labels = decoded.cores.iter().enumerate().map(of_core).collect();
        Self { layer_names, spans, labels, start: 0, first_core: 0 }
    }

    /// For a segment that starts then, on a chip whose cores count from there.
    pub fn moved(self, start: Ps, first_core: usize) -> Self {
        Self { start, first_core, ..self }
    }

    pub fn layer_of(&self, id: OpId) -> Option<usize> {
        let label = self.labels.get(id.core as usize)?.get(id.op as usize)?;
        label.layer.map(|layer| layer as usize)
    }

    /// Core by core, in the order of their programs.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let cores = (self.first_core..).zip(self.spans.iter().zip(&self.labels));
        cores.flat_map(move |(core, (spans, labels))| {
            spans.iter().zip(labels).map(move |(span, &label)| Event {
                core,
                peer: label.op.has_peer().then(|| self.first_core + usize::from(label.target)),
                span: span.map(|time| self.start + time),
                label,
            })
        })
    }

    /// A layer starts with its first computation on the sample, since it may post its transfers and
    /// work on padding long before. One that only moves the sample starts when it first does so, and
    /// one that never sees the sample, with its first computation or else its first instruction.
    pub fn layer_extents(&self, works_on_sample: Option<&[Vec<bool>]>) -> Vec<Option<[Ps; 2]>> {
        let mut extents = vec![None; self.layer_names.len()];
        for Event { core, span: [start, end], label, .. } in self.events() {
            let Some(layer) = label.layer else { continue };
            let of_core = works_on_sample.map(|cores| &cores[core - self.first_core]);
            let ignores_sample =
                of_core.is_some_and(|own| own.get(label.pc as usize) != Some(&true));
            // Of these, the least is the best evidence of a start.
            let begin = (ignores_sample, label.op.unit() == Unit::Transfer, start);
            let (first, last) = extents[layer as usize].get_or_insert((begin, end));
            *first = begin.min(*first);
            *last = end.max(*last);
        }
        extents.into_iter().map(|extent| extent.map(|((.., start), end)| [start, end])).collect()
    }
}
