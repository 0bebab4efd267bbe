//! What a tile of a gather fetches, and how it picks its elements from that.
//!
//! A gather is any re-indexing, such as a transpose or a slice. The mesh moves blocks of a tensor, and a
//! core has a strided copy, so a tile is made in two steps: fetch some blocks, and pick runs out of them.
//!
//! The tile's sources are first found as *lines*, evenly spaced points through an operand. The block around
//! all the lines of an operand is fetched, unless it is mostly waste. Then it is halved along its outermost
//! axis, and each half is treated in the same way. Each line becomes one pick from its block, and picks
//! that continue one another are joined.

use crate::graph::{Digit, IndexRule, Shape, StridedRun};
use crate::spatial::{Axes, Block, Dim, Point, Read, Span};

/// A tile fetches at most this many elements for each that it uses. Some waste is cheaper than
/// many short transfers.
const MOST_FETCHED: usize = 4;

/// The head of a layer that re-indexes its operands.
#[derive(Debug, Clone)]
pub struct Gather {
    rule: IndexRule,
    shape: Shape,
    operands: Vec<GatherOperand>,
}

#[derive(Debug, Clone, Copy)]
struct GatherOperand {
    /// The rule's index of its first element.
    base: usize,
    shape: Shape,
}

/// How one tile is made.
#[derive(Debug, Default)]
pub struct Picks {
    /// The blocks of one source are adjacent here, and lie end to end in one buffer.
    pub reads: Vec<Read>,
    /// In the order of the tile's elements.
    pub picks: Vec<Pick>,
}

/// Adjacent elements of a tile that one instruction makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pick {
    pub to: u32,
    pub len: u32,
    /// `None` for zeros.
    pub from: Option<Fetched>,
}

/// Evenly spaced elements of one of the buffers that a tile fetched.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fetched {
    pub buffer: u32,
    pub offset: u32,
    pub stride: i32,
}

/// Adjacent elements of a tile whose sources are evenly spaced along a line through one operand.
#[derive(Debug, Clone, Copy)]
struct Line {
    to: usize,
    len: usize,
    operand: usize,
    start: Point,
    step: Point,
}

impl Gather {
    pub fn has_holes(&self) -> bool {
        self.rule.has_holes()
    }

    /// Whether it plainly takes each element of its only operand once.
    pub fn is_permutation(&self) -> bool {
        let (IndexRule::Digits { offset: 0, digits }, [operand]) = (&self.rule, &self.operands[..])
        else {
            return false;
        };
        let step = |digit: &Digit| match *digit {
            Digit::Strided { size, stride } => Some((stride, size)),
            Digit::List(_) => None,
        };
        let Some(mut steps) = digits.iter().map(step).collect::<Option<Vec<_>>>() else {
            return false;
        };
        steps.sort_unstable();
        let covered =
            steps.iter().try_fold(1, |all, &(stride, size)| (stride == all).then(|| all * size));
        covered == Some(operand.shape.elements())
    }

    pub fn new(rule: IndexRule, shape: Shape, operands: impl Iterator<Item = Shape>) -> Self {
        let mut end = 0;
        let operand = |shape: Shape| {
            end += shape.elements();
            GatherOperand { base: end - shape.elements(), shape }
        };
        Self { rule, shape, operands: operands.map(operand).collect() }
    }

    /// The most operands, and the most elements, that a tile of this many elements fetches.
    pub fn most_fetched(&self, elements: usize) -> (usize, usize) {
        let all = self.operands.last().map_or(0, |last| last.base + last.shape.elements());
        let fetched = if elements == 1 { 1 } else { all.min(MOST_FETCHED * elements) };
        (self.operands.len().min(elements), fetched)
    }

    /// For a tile of one image.
    pub fn picks(&self, tile: Block) -> Picks {
        let mut found = Picks::default();
        let mut lines = self.lines(tile, &mut found.picks);
        lines.sort_by_key(|line| line.operand);
        for (buffer, lines) in lines.chunk_by(|a, b| a.operand == b.operand).enumerate() {
            found.cover(lines, buffer, &mut 0);
        }
        found.picks.sort_unstable_by_key(|pick| pick.to);
        debug_assert!(
            found.picks.windows(2).all(|pair| pair[0].to + pair[0].len == pair[1].to),
            "the picks cover the tile once"
        );
        found.picks.dedup_by(|next, kept| kept.absorb(*next));
        found
    }

    /// The tile's lines. Its zeros go straight into `zeros`.
    fn lines(&self, tile: Block, zeros: &mut Vec<Pick>) -> Vec<Line> {
        let mut lines = Vec::<Line>::new();
        let mut to = 0;
        for positions in self.runs(tile) {
            for StridedRun { source, stride, mut len } in self.rule.runs(positions) {
                let Some(mut source) = source else {
                    zeros.push(Pick { to: to as u32, len: len as u32, from: None });
                    to += len;
                    continue;
                };
                while len > 0 {
                    let line = self.line(to, source, stride, len);
                    to += line.len;
                    len -= line.len;
                    source = source.wrapping_add_signed(stride * line.len as isize);
                    if !lines.last_mut().is_some_and(|last| last.absorb(line)) {
                        lines.push(line);
                    }
                }
            }
        }
        lines
    }

    /// The runs of the whole result that `tile` is made of.
    fn runs(&self, tile: Block) -> impl Iterator<Item = std::ops::Range<usize>> {
        let whole = Block::whole(self.shape);
        let together = if tile.channels.len == self.shape.c { tile.columns.len } else { 1 };
        tile.rows.range().flat_map(move |row| {
            tile.columns.range().step_by(together).map(move |column| {
                let first = Point { rows: row as isize, columns: column as isize, ..tile.origin() };
                let start = whole.offset_of(first);
                start..start + together * tile.channels.len
            })
        })
    }

    /// The longest line that starts a strided run of at most `most` elements. It ends where an axis
    /// of the operand would wrap round.
    fn line(&self, to: usize, source: usize, stride: isize, most: usize) -> Line {
        let operand = self.operands.partition_point(|operand| operand.base <= source) - 1;
        let GatherOperand { base, shape } = self.operands[operand];
        let start = point_at(shape, source - base);
        let second = (source - base).checked_add_signed(stride);
        let Some(second) = second.filter(|&second| most > 1 && second < shape.elements()) else {
            return Line { to, len: 1, operand, start, step: Point::default() };
        };
        let second = point_at(shape, second);
        let sizes = Axes::from(shape);
        let step = Point::from_fn(|dim| second[dim] - start[dim]);
        let most_along = |dim: Dim| match step[dim] {
            0 => most,
            1.. => (sizes[dim] - 1 - start[dim] as usize) / step[dim] as usize + 1,
            _ => start[dim] as usize / step[dim].unsigned_abs() + 1,
        };
        Line {
            to,
            len: Dim::ALL.map(most_along).into_iter().fold(most, usize::min),
            operand,
            start,
            step,
        }
    }
}

fn point_at(shape: Shape, index: usize) -> Point {
    // Tensors are limited to far fewer elements, and narrow division is quicker.
    let [h, w, c, index] = [shape.h, shape.w, shape.c, index].map(|size| size as u32);
    let position = index / c;
    let row = index / c / w;
    Point {
        images: (row / h) as isize,
        rows: (row % h) as isize,
        columns: (position % w) as isize,
        channels: (index % c) as isize,
    }
}

impl Picks {
    /// Fetches the block around `lines` if it wastes little, and otherwise halves it. `filled`
    /// counts the elements that the buffer has so far.
    fn cover(&mut self, lines: &[Line], buffer: usize, filled: &mut usize) {
        let Some(block) = lines.iter().map(Line::bounds).reduce(Block::hull) else { return };
        let used: usize = lines.iter().map(|line| line.len).sum();
        let outermost = Dim::ALL.into_iter().find(|&dim| block[dim].len > 1);
        if let Some(dim) = outermost.filter(|_| block.elements() > MOST_FETCHED * used) {
            let middle = block[dim].start + block[dim].len as isize / 2;
            for half in
                [Span::between(block[dim].start, middle), Span::between(middle, block[dim].end())]
            {
                let inside: Vec<Line> = lines.iter().filter_map(|l| l.within(dim, half)).collect();
                self.cover(&inside, buffer, filled);
            }
            return;
        }
        let strides = block.strides();
        self.picks.extend(lines.iter().map(|line| {
            let stride: isize = Dim::ALL.iter().map(|&d| line.step[d] * strides[d] as isize).sum();
            let from = Fetched {
                buffer: buffer as u32,
                offset: (*filled + block.offset_of(line.start)) as u32,
                stride: if line.len > 1 { stride as i32 } else { 1 },
            };
            Pick { to: line.to as u32, len: line.len as u32, from: Some(from) }
        }));
        self.reads.push(Read { source: lines[0].operand, block });
        *filled += block.elements();
    }
}

impl Pick {
    /// Takes in the next pick if one instruction can make both.
    fn absorb(&mut self, next: Self) -> bool {
        let continues = match (&mut self.from, next.from) {
            (None, None) => true,
            (Some(own), Some(from)) if own.buffer == from.buffer => {
                let gap = i64::from(from.offset) - i64::from(own.offset);
                let stride = if self.len == 1 { gap as i32 } else { own.stride };
                let continues = gap == i64::from(stride) * i64::from(self.len)
                    && (next.len == 1 || from.stride == stride);
                if continues {
                    own.stride = stride;
                }
                continues
            }
            _ => false,
        };
        if continues {
            self.len += next.len;
        }
        continues
    }
}

impl Line {
    fn at(&self, element: usize) -> Point {
        Point::from_fn(|dim| self.start[dim] + self.step[dim] * element as isize)
    }

    fn bounds(&self) -> Block {
        let last = self.at(self.len - 1);
        Block::from_fn(|dim| {
            Span::between(self.start[dim].min(last[dim]), self.start[dim].max(last[dim]) + 1)
        })
    }

    /// Takes in the next line if it runs on from this one.
    fn absorb(&mut self, next: Self) -> bool {
        let gap = Point::from_fn(|dim| next.start[dim] - self.start[dim]);
        let joined = Self { step: if self.len == 1 { gap } else { self.step }, ..*self };
        let continues = (next.operand, next.to) == (self.operand, self.to + self.len)
            && joined.at(self.len) == next.start
            && (next.len == 1 || next.step == joined.step);
        if continues {
            *self = Self { len: self.len + next.len, ..joined };
        }
        continues
    }

    /// The part whose sources lie in `span` of `dim`.
    fn within(&self, dim: Dim, span: Span) -> Option<Self> {
        let start = self.start[dim];
        let step = self.step[dim];
        // How many elements come before the line has gone `distance`.
        let before = |distance: isize| match step {
            _ if distance <= 0 => 0,
            0 => self.len,
            _ => (distance as usize).div_ceil(step.unsigned_abs()).min(self.len),
        };
        let (first, end) = match step {
            0.. => (before(span.start - start), before(span.end() - start)),
            _ => (before(start - span.end() + 1), before(start - span.start + 1)),
        };
        let part =
            || Self { to: self.to + first, len: end - first, start: self.at(first), ..*self };
        (first < end).then(part)
    }
}
