//! Symbols, which stand for data, and memories that hold them.

use super::intervals::IntervalMap;
use crate::pim::plan::JobId;
use crate::spatial::LayerId;
use std::ops::Range;

/// What each byte of a buffer, or of global memory, holds.
pub type Contents = IntervalMap<Symbol>;

/// Says which data a byte is. Adjacent bytes of one tensor have the same symbol, and so make one run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Symbol {
    pub origin: Origin,
    /// A byte's offset in its origin, less its offset in the memory that holds it.
    shift: isize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Unwritten,
    Padding(i8),
    /// The outputs that a tile makes beyond its tensor's last column.
    Overhang,
    /// Global memory as a sample finds it: inputs and constants. Offsets are addresses.
    Global,
    /// The result of a layer, stored densely.
    Tensor(LayerId),
    /// The result of a job that is one term of a sum.
    Term(JobId),
}

impl Symbol {
    /// For bytes from `at` on that are those of `origin` from `offset` on.
    #[inline]
    pub fn new(origin: Origin, offset: usize, at: usize) -> Self {
        Self::from(origin).moved(offset, at)
    }

    /// For the same data, once what lay at `from` lies at `to`.
    #[inline]
    pub fn moved(self, from: usize, to: usize) -> Self {
        match self.origin {
            // One byte of these is like any other.
            Origin::Unwritten | Origin::Padding(_) | Origin::Overhang => self,
            _ => Self { shift: self.shift + from as isize - to as isize, ..self },
        }
    }

    #[inline]
    pub fn is_written(self) -> bool {
        self.origin != Origin::Unwritten
    }

    /// In words, for the byte at `at`.
    pub fn describe(self, at: usize) -> String {
        let offset = at as isize + self.shift;
        match self.origin {
            Origin::Unwritten => "nothing".into(),
            Origin::Padding(byte) => format!("padding {byte}"),
            Origin::Overhang => "an output beyond the last column".into(),
            Origin::Global => format!("byte {offset} of global memory"),
            Origin::Tensor(layer) => format!("byte {offset} of {layer}"),
            Origin::Term(job) => format!("byte {offset} of the term of job {}", job.index()),
        }
    }
}

impl From<Origin> for Symbol {
    #[inline]
    fn from(origin: Origin) -> Self {
        Self { origin, shift: 0 }
    }
}

/// What one instruction moves: runs of symbols, counted from its first byte.
#[derive(Default)]
pub struct Payload {
    runs: Vec<(Range<usize>, Symbol)>,
}

impl Payload {
    #[inline]
    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// Appends `bytes` of a memory.
    #[inline]
    pub fn read(&mut self, memory: &Contents, bytes: Range<usize>) {
        for (run, symbol) in memory.runs(bytes) {
            self.push(run, symbol);
        }
    }

    /// Appends a run of a memory.
    #[inline]
    pub fn push(&mut self, run: Range<usize>, symbol: Symbol) {
        let at = self.runs.last().map_or(0, |(last, _)| last.end);
        self.runs.push((at..at + run.len(), symbol.moved(run.start, at)));
    }

    /// Its runs, as they lie in a memory that takes it from `start` on.
    #[inline]
    pub fn placed_at(&self, start: usize) -> impl Iterator<Item = (Range<usize>, Symbol)> {
        self.runs
            .iter()
            .map(move |(run, symbol)| (start + run.start..start + run.end, symbol.moved(0, start)))
    }

    /// The offset of its first unwritten byte.
    #[inline]
    pub fn first_gap(&self) -> Option<usize> {
        self.runs.iter().find(|(_, symbol)| !symbol.is_written()).map(|(run, _)| run.start)
    }

    pub fn is_only_gaps(&self) -> bool {
        self.runs.iter().all(|(_, symbol)| !symbol.is_written())
    }
}
