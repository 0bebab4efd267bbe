//! Moving a block from one dense buffer into another, in the longest runs that both allow.

use crate::spatial::{Block, Dim};
use std::fmt;

/// The most elements of one instruction. A longer one would hold a core's port and its reorder
/// buffer, and keep its readers from starting on the first part.
const LONGEST: usize = 1024;

/// Two nested loops over runs of bytes, which rise through both buffers. Each run is cut into chunks,
/// and a chunk is one instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern {
    rows: Loop,
    columns: Loop,
    run_bytes: u32,
    /// A run is cut into chunks of this size, of which the last may be shorter.
    chunk_bytes: u32,
    chunks: u32,
}

/// How often it goes round, and the bytes by which each round moves on in the two buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Loop {
    count: u32,
    from: u32,
    to: u32,
}

/// What one instruction moves, counted from the transfer's two starts.
#[derive(Debug, Clone, Copy)]
pub struct Chunk {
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
        debug_assert_eq!(part.images.len, 1, "a transfer moves a part of one image");
        // An axis joins the run if it, and all the axes inside it, have no gaps on either side.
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
        let chunk_bytes = bytes.min(LONGEST * width) as u32;
        Self {
            rows: Loop::ONCE,
            columns: Loop::ONCE,
            run_bytes: bytes as u32,
            chunk_bytes,
            chunks: (bytes as u32).div_ceil(chunk_bytes),
        }
    }

    /// The same, in chunks of at most `bytes`, which are whole elements.
    pub fn in_chunks_of(self, bytes: usize) -> Self {
        let chunk_bytes = bytes.min(self.chunk_bytes as usize) as u32;
        Self { chunk_bytes, chunks: self.run_bytes.div_ceil(chunk_bytes), ..self }
    }

    /// The same, with each run as one chunk.
    pub fn in_one_chunk(self) -> Self {
        Self { chunk_bytes: self.run_bytes, chunks: 1, ..self }
    }

    /// The count of its chunks.
    #[inline]
    pub fn len(&self) -> usize {
        self.runs() * self.chunks as usize
    }

    pub fn bytes(&self) -> u64 {
        self.runs() as u64 * u64::from(self.run_bytes)
    }

    #[inline]
    pub fn chunk(&self, index: usize) -> Chunk {
        // Most patterns have one loop at most, and division is slow.
        let split = |index: u32, count: u32| match count {
            1 => (index, 0),
            _ if index < count => (0, index),
            _ => (index / count, index % count),
        };
        let (run, chunk) = split(index as u32, self.chunks);
        let (row, column) = split(run, self.columns.count);
        let within = chunk * self.chunk_bytes;
        Chunk {
            from: row * self.rows.from + column * self.columns.from + within,
            to: row * self.rows.to + column * self.columns.to + within,
            bytes: self.chunk_bytes.min(self.run_bytes - within),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spatial::{Point, Span, Tile};
    use rand::{RngExt, SeedableRng};

    fn block(rows: usize, columns: usize, channels: usize) -> Block {
        Tile { rows, columns, channels }.at_origin()
    }

    #[test]
    fn runs_are_as_long_as_both_buffers_allow() {
        let text = |part, from, to| Pattern::new(part, from, to, 2).to_string();
        assert_eq!(text(block(2, 3, 4), block(5, 3, 4), block(2, 3, 4)), "48 bytes");
        assert_eq!(text(block(2, 3, 4), block(5, 3, 4), block(2, 5, 4)), "2 x 24 bytes");
        assert_eq!(text(block(2, 3, 4), block(2, 3, 8), block(2, 3, 4)), "6 x 8 bytes");
    }

    #[test]
    fn the_chunks_move_each_byte_to_its_place_once_and_in_order() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        for _ in 0..300 {
            let [rows, columns, channels] = [(); 3].map(|()| random.random_range(1..4));
            let part = block(rows, columns, channels);
            let [from, to] = [(); 2].map(|()| {
                Block::from_fn(|dim| Span::first(part[dim].len + random.random_range(0..2)))
            });
            let pattern = Pattern::new(part, from, to, 1).in_chunks_of(random.random_range(1..9));

            let chunks = (0..pattern.len()).map(|index| pattern.chunk(index));
            let moved =
                chunks.flat_map(|one| (0..one.bytes).map(move |n| [one.from + n, one.to + n]));
            let expected = (0..part.elements()).map(|index| {
                let [rows, columns, channels] =
                    [index / channels / columns, index / channels % columns, index % channels]
                        .map(|index| index as isize);
                [from, to].map(|b| b.offset_of(Point { images: 0, rows, columns, channels }) as u32)
            });
            assert_eq!(Vec::from_iter(moved), Vec::from_iter(expected), "{pattern:?}");
        }
    }
}
