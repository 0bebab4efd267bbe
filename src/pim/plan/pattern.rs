//! Moving a block from one dense buffer into another, in the longest runs that both allow.

use crate::spatial::{Block, Dim};
use std::fmt;

/// The most elements of one instruction. A longer one would hold a core's port and its reorder
/// buffer, and keep its readers from starting on the first part.
const LONGEST: usize = 1024;

/// Stretches of bytes, which rise through both buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern {
    rows: Loop,
    columns: Loop,
    run_bytes: u32,
    /// A run is cut into pieces of this size, of which the last may be shorter.
    piece_bytes: u32,
    pieces: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Loop {
    count: u32,
    from: u32,
    to: u32,
}

/// What one instruction moves, counted from the transfer's two starts.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub from: u32,
    pub to: u32,
    pub bytes: u32,
}

impl Loop {
    const ONCE: Self = Self { count: 1, from: 0, to: 0 };
}

impl Pattern {
    /// `part` is of one image, and lies in both `from` and `to`. An element takes `width` bytes.
    pub fn new(part: Block, from: Block, to: Block, width: usize) -> Self {
        let mut run = part.channels.len;
        let mut is_joined = true;
        let [columns, rows] = [Dim::Column, Dim::Row].map(|dim| {
            let count = part[dim].len;
            let from = from.strides()[dim];
            let to = to.strides()[dim];
            is_joined &= count == 1 || (from == run && to == run);
            if is_joined || count == 1 {
                run *= count;
                return Loop::ONCE;
            }
            Loop { count: count as u32, from: (from * width) as u32, to: (to * width) as u32 }
        });
        Self { rows, columns, ..Self::contiguous(run * width, width) }
    }

    pub fn contiguous(bytes: usize, width: usize) -> Self {
        let piece_bytes = bytes.min(LONGEST * width) as u32;
        Self {
            rows: Loop::ONCE,
            columns: Loop::ONCE,
            run_bytes: bytes as u32,
            piece_bytes,
            pieces: (bytes as u32).div_ceil(piece_bytes),
        }
    }

    /// The same, in stretches of at most `bytes`, which are whole elements.
    pub fn in_pieces_of(self, bytes: usize) -> Self {
        let piece_bytes = bytes.min(self.piece_bytes as usize) as u32;
        Self { piece_bytes, pieces: self.run_bytes.div_ceil(piece_bytes), ..self }
    }

    /// The same, with each run as one stretch.
    pub fn in_one_piece(self) -> Self {
        Self { piece_bytes: self.run_bytes, pieces: 1, ..self }
    }

    /// The count of its stretches.
    #[inline]
    pub fn len(&self) -> usize {
        self.runs() * self.pieces as usize
    }

    pub fn bytes(&self) -> u64 {
        self.runs() as u64 * u64::from(self.run_bytes)
    }

    #[inline]
    pub fn stretch(&self, index: usize) -> Extent {
        // Most patterns have one loop at most, and division is slow.
        let split = |index: u32, count: u32| match count {
            1 => (index, 0),
            _ if index < count => (0, index),
            _ => (index / count, index % count),
        };
        let (run, piece) = split(index as u32, self.pieces);
        let (row, column) = split(run, self.columns.count);
        let within = piece * self.piece_bytes;
        Extent {
            from: row * self.rows.from + column * self.columns.from + within,
            to: row * self.rows.to + column * self.columns.to + within,
            bytes: self.piece_bytes.min(self.run_bytes - within),
        }
    }

    fn runs(&self) -> usize {
        self.rows.count as usize * self.columns.count as usize
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.runs() {
            1 => write!(f, "{} bytes", self.run_bytes),
            runs => write!(f, "{runs} x {} bytes", self.run_bytes),
        }
    }
}
