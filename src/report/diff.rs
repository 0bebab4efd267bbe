//! Two bundles, compared layer by layer.

use super::figures::{Figures, change};
use super::{Report, Timeline};
use pimc_base::text::{count, counted, duration, table};
use serde::Serialize;
use std::collections::{HashMap, VecDeque};

/// What is known of one bundle.
pub struct Side {
    pub report: Report,
    pub timeline: Timeline,
}

#[derive(Serialize)]
pub struct Diff {
    format_version: u32,
    totals: Pair<Figures>,
    layers: Vec<LayerPair>,
}

#[derive(Serialize)]
struct Pair<T> {
    a: T,
    b: T,
}

/// A side is null where its bundle has no layer of this name.
#[derive(Serialize)]
struct LayerPair {
    name: String,
    changed: bool,
    #[serde(flatten)]
    sides: Pair<Option<Placement>>,
}

#[derive(PartialEq, Serialize)]
struct Placement {
    op: String,
    unfolding: Option<String>,
    replicas: usize,
    crossbars: usize,
    cores: Vec<usize>,
    instructions: u64,
    /// From its first computation to its last instruction.
    duration_ns: f64,
    /// Its share of the critical path.
    critical_ns: f64,
}

impl Diff {
    /// Pairs layers by name, and those that share a name in order.
    pub fn between(a: &Side, b: &Side) -> Self {
        let mut unpaired: HashMap<&str, VecDeque<usize>> = HashMap::new();
        for (index, layer) in b.report.layers.iter().enumerate() {
            unpaired.entry(&layer.name).or_default().push_back(index);
        }
        let mut layers = Vec::new();
        for (index, layer) in a.report.layers.iter().enumerate() {
            let twin = unpaired.get_mut(layer.name.as_str()).and_then(VecDeque::pop_front);
            let old = Some(a.placement(index));
            let new = twin.map(|index| b.placement(index));
            layers.push(LayerPair::new(&layer.name, old, new));
        }
        let mut added: Vec<_> = unpaired.into_values().flatten().collect();
        added.sort_unstable();
        for index in added {
            layers.push(LayerPair::new(
                &b.report.layers[index].name,
                None,
                Some(b.placement(index)),
            ));
        }
        let totals = Pair { a: Figures::of(&a.report), b: Figures::of(&b.report) };
        Self { format_version: 1, totals, layers }
    }

    pub fn text(&self, with_unchanged: bool) -> String {
        let shown = self.layers.iter().filter(|layer| layer.changed || with_unchanged);
        let rows: Vec<_> = shown.map(LayerPair::row).collect();
        let header = [
            "layer",
            "form",
            ">copies",
            ">crossbars",
            ">cores",
            ">instructions",
            ">time",
            ">critical",
            "",
        ];
        let layers = if rows.is_empty() { String::new() } else { table(&header, rows) + "\n\n" };
        let changed = self.layers.iter().filter(|layer| layer.changed).count();
        let totals = std::iter::zip(self.totals.a.each(), self.totals.b.each())
            .map(|(a, b)| vec![a.name.into(), a.text, b.text, change(a.value, b.value)]);
        format!(
            "{layers}{changed} of {} changed\n\n{}",
            counted(self.layers.len(), "layer"),
            table(&["", ">A", ">B", ">change"], totals),
        )
    }
}

impl Side {
    fn placement(&self, index: usize) -> Placement {
        let layer = &self.report.layers[index];
        let time = self.timeline.layers.get(index).and_then(Option::as_ref);
        Placement {
            op: layer.op.clone(),
            unfolding: layer.unfolding.clone(),
            replicas: layer.replicas,
            crossbars: layer.crossbars,
            cores: layer.cores.clone(),
            instructions: layer.instructions,
            duration_ns: time.map_or(0.0, |time| time.end_ns - time.start_ns),
            critical_ns: time.map_or(0.0, |time| time.critical_ns),
        }
    }
}

impl Placement {
    fn cells(&self) -> [String; 7] {
        [
            self.unfolding.clone().unwrap_or_else(|| self.op.clone()),
            count(self.replicas as u64),
            count(self.crossbars as u64),
            count(self.cores.len() as u64),
            count(self.instructions),
            duration(self.duration_ns),
            duration(self.critical_ns),
        ]
    }
}

impl LayerPair {
    fn new(name: &str, a: Option<Placement>, b: Option<Placement>) -> Self {
        Self { name: name.to_owned(), changed: a != b, sides: Pair { a, b } }
    }

    fn row(&self) -> Vec<String> {
        let (cells, remark) = match (&self.sides.a, &self.sides.b) {
            (Some(a), Some(b)) => {
                let show = |(a, b)| if a == b { a } else { format!("{a} → {b}") };
                let moved = a.cores.len() == b.cores.len() && a.cores != b.cores;
                let cells = std::iter::zip(a.cells(), b.cells()).map(show).collect();
                (cells, if moved { "moved" } else { "" })
            }
            (Some(a), None) => (a.cells().to_vec(), "only in A"),
            (None, b) => (b.iter().flat_map(Placement::cells).collect(), "only in B"),
        };
        [vec![self.name.clone()], cells, vec![remark.to_owned()]].concat()
    }
}
