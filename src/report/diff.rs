//! Two bundles, compared layer by layer.

use super::figures::{Metrics, change};
use super::{Report, Timeline};
use pimc_base::text::{count, counted, duration, table};
use serde::Serialize;
use std::collections::{HashMap, VecDeque};

/// Two bundles, compared. As JSON, it is the output of `pimc diff --json`.
#[derive(Debug, Clone, Serialize)]
pub struct Diff {
    format_version: u32,
    /// The headline figures of each.
    pub totals: Sides<Metrics>,
    /// The layers of A in order, and then those that only B has.
    pub layers: Vec<LayerDiff>,
}

/// Something of each of two bundles.
#[derive(Debug, Clone, Serialize)]
pub struct Sides<T> {
    /// Of the bundle that is compared against.
    pub a: T,
    /// Of the bundle whose changes are shown.
    pub b: T,
}

/// One layer in two bundles.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LayerDiff {
    /// The layer's name.
    pub name: String,
    /// Whether the sides differ in anything.
    pub changed: bool,
    /// A side is `None` where its bundle has no layer of this name.
    #[serde(flatten)]
    pub sides: Sides<Option<LayerCosts>>,
}

/// Where a layer lies in one bundle, and what it costs there.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LayerCosts {
    /// Its kind, such as `conv`.
    pub op: String,
    /// How windows reach the crossbars, for a layer that uses them.
    pub unfolding: Option<String>,
    /// Copies of the weights; for a layer with none, the cores that share its work.
    pub replicas: usize,
    /// The crossbars that all its copies take.
    pub crossbars: usize,
    /// The ids of the cores that compute it.
    pub cores: Vec<usize>,
    /// Its instructions, on all cores together.
    pub instructions: u64,
    /// From its first computation to its last instruction.
    pub duration_ns: f64,
    /// Its time on the critical path.
    pub critical_ns: f64,
}

/// What is known of one bundle.
pub(crate) struct Side {
    pub report: Report,
    pub timeline: Timeline,
}

impl Diff {
    /// Pairs layers by name, and those that share a name in order.
    pub(crate) fn between(a: &Side, b: &Side) -> Self {
        let mut unpaired: HashMap<&str, VecDeque<usize>> = HashMap::new();
        for (index, layer) in b.report.layers.iter().enumerate() {
            unpaired.entry(&layer.name).or_default().push_back(index);
        }
        let mut layers = Vec::new();
        for (index, layer) in a.report.layers.iter().enumerate() {
            let twin = unpaired.get_mut(layer.name.as_str()).and_then(VecDeque::pop_front);
            let old = Some(a.costs_of(index));
            let new = twin.map(|index| b.costs_of(index));
            layers.push(LayerDiff::new(&layer.name, old, new));
        }
        let mut added: Vec<_> = unpaired.into_values().flatten().collect();
        added.sort_unstable();
        for index in added {
            layers.push(LayerDiff::new(
                &b.report.layers[index].name,
                None,
                Some(b.costs_of(index)),
            ));
        }
        let totals = Sides { a: Metrics::of(&a.report), b: Metrics::of(&b.report) };
        Self { format_version: 1, totals, layers }
    }

    /// A table of the layers that changed, or of all, and then one of the totals.
    pub fn text(&self, with_unchanged: bool) -> String {
        let shown = self.layers.iter().filter(|layer| layer.changed || with_unchanged);
        let rows: Vec<_> = shown.map(LayerDiff::row).collect();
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
    fn costs_of(&self, index: usize) -> LayerCosts {
        let layer = &self.report.layers[index];
        let time = self.timeline.layers.get(index).and_then(Option::as_ref);
        LayerCosts {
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

impl LayerCosts {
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

impl LayerDiff {
    fn new(name: &str, a: Option<LayerCosts>, b: Option<LayerCosts>) -> Self {
        Self { name: name.to_owned(), changed: a != b, sides: Sides { a, b } }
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
            (None, b) => (b.iter().flat_map(LayerCosts::cells).collect(), "only in B"),
        };
        [vec![self.name.clone()], cells, vec![remark.to_owned()]].concat()
    }
}
