//! Where each element of a gather comes from, as a rule whose size does not grow with the tensor.
//!
//! A table of indices would be as large as the tensor, and would hide that most copies are long,
//! regular runs. So a position in the result is written in mixed radix, and each *digit* adds its
//! own share to the source's offset. Transposing a 2×3 matrix is `[3 × stride 1, 2 × stride 3]`:
//! position 5 has the digits (2, 1), and reads element 2·1 + 1·3. A digit that is not evenly
//! spaced, as after a padding, lists its offsets. An element that reads nothing and is zero is a
//! *hole*.
//!
//! Readers take a rule as a sequence of [`StridedRun`]s, each of which can be one copy.

use std::fmt;
use std::sync::Arc;

/// The offset of a hole. It is so far below zero that any sum with it stays negative.
pub const HOLE: i64 = -(1 << 44);

/// One digit of a position written in mixed radix, and what each of its values adds to an offset.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Digit {
    /// Value `i` adds `i * stride`.
    Strided { size: usize, stride: usize },
    /// Value `i` adds the `i`th offset.
    List(Arc<[i64]>),
}

/// Maps a position in the result to an index among the operands' elements, laid end to end.
#[derive(Debug, Clone, PartialEq)]
pub enum IndexRule {
    /// `offset` plus what each digit adds. The most significant digit comes first.
    Digits { offset: i64, digits: Arc<[Digit]> },
    /// A concatenation. In each *round* the parts take turns, and each gives its next elements.
    Joined(Arc<[JoinedPart]>),
    /// `second` picks from the result of `first`.
    Composed { first: Arc<Self>, second: Arc<Self> },
    /// The holes of `rule` read the element at `filler`.
    Filled { rule: Arc<Self>, filler: usize },
}

/// One operand of [`IndexRule::Joined`].
#[derive(Debug, Clone, PartialEq)]
pub struct JoinedPart {
    /// How many elements the earlier parts give in one round.
    before: usize,
    /// How many this one gives.
    len: usize,
    /// Where its operand starts.
    base: usize,
    rule: IndexRule,
}

/// What one operand brings to [`IndexRule::joined`].
pub struct JoinOperand {
    pub rule: IndexRule,
    /// The elements that it gives in each round.
    pub len: usize,
    /// The elements of its operand.
    pub operand_len: usize,
}

/// Adjacent elements of the result whose sources are evenly spaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StridedRun {
    /// The first source, or `None` for zeros.
    pub source: Option<usize>,
    pub stride: isize,
    pub len: usize,
}

impl IndexRule {
    pub fn identity(size: usize) -> Self {
        Self::Digits { offset: 0, digits: [Digit::Strided { size, stride: 1 }].into() }
    }

    pub fn joined(shares: impl IntoIterator<Item = JoinOperand>) -> Self {
        let mut before = 0;
        let mut base = 0;
        let part = |JoinOperand { rule, len, operand_len }| {
            let part = JoinedPart { before, len, base, rule };
            before += len;
            base += operand_len;
            part
        };
        Self::Joined(shares.into_iter().map(part).collect())
    }

    /// A run of from 1 to `most` elements that starts at `position`.
    pub fn run_at(&self, position: usize, most: usize) -> StridedRun {
        debug_assert!(most > 0, "a run has at least one element");
        match self {
            Self::Digits { offset, digits } => digit_run(*offset, digits, position, most),
            Self::Joined(parts) => {
                let round_len = parts.last().map_or(1, |last| last.before + last.len);
                let round = position / round_len;
                let place = position % round_len;
                let part = &parts[parts.partition_point(|part| part.before <= place) - 1];
                let own = place - part.before;
                let run = part.rule.run_at(round * part.len + own, most.min(part.len - own));
                StridedRun { source: run.source.map(|source| source + part.base), ..run }
            }
            Self::Composed { first, second } => match second.run_at(position, most) {
                StridedRun { source: Some(source), stride: 0, len } => {
                    StridedRun { stride: 0, len, ..first.run_at(source, 1) }
                }
                StridedRun { source: Some(source), stride, len } => {
                    first.run_at(source, if stride == 1 { len } else { 1 })
                }
                zeros => zeros,
            },
            Self::Filled { rule, filler } => match rule.run_at(position, most) {
                StridedRun { source: None, len, .. } => {
                    StridedRun { source: Some(*filler), stride: 0, len }
                }
                run => run,
            },
        }
    }

    /// The runs that make up `positions`, in order.
    pub fn runs(&self, mut positions: std::ops::Range<usize>) -> impl Iterator<Item = StridedRun> {
        std::iter::from_fn(move || {
            if positions.is_empty() {
                return None;
            }
            let run = self.run_at(positions.start, positions.len());
            positions.start += run.len;
            Some(run)
        })
    }

    /// How many elements it makes.
    pub fn len(&self) -> usize {
        match self {
            Self::Digits { digits, .. } => digits.iter().map(Digit::size).product(),
            Self::Joined(parts) => parts.iter().map(|part| part.rule.len()).sum(),
            Self::Composed { second: rule, .. } | Self::Filled { rule, .. } => rule.len(),
        }
    }

    /// One past the last index that it may read.
    pub fn source_bound(&self) -> usize {
        match self {
            Self::Digits { offset, digits } => {
                let last = digits.iter().fold(*offset, |sum, digit| sum + digit.largest());
                usize::try_from(last).map_or(0, |last| last + 1)
            }
            Self::Joined(parts) => {
                parts.iter().map(|part| part.base + part.rule.source_bound()).fold(0, usize::max)
            }
            Self::Composed { first, .. } => first.source_bound(),
            Self::Filled { rule, filler } => rule.source_bound().max(filler + 1),
        }
    }

    /// How many rules a position passes through.
    pub fn depth(&self) -> usize {
        match self {
            Self::Digits { .. } | Self::Joined(_) => 1,
            Self::Composed { first, second } => first.depth() + second.depth(),
            Self::Filled { rule, .. } => rule.depth(),
        }
    }

    pub fn has_holes(&self) -> bool {
        self.runs(0..self.len()).any(|run| run.source.is_none())
    }
}

fn digit_run(offset: i64, digits: &[Digit], position: usize, most: usize) -> StridedRun {
    let source = |offset: i64| usize::try_from(offset).ok();
    let Some((last, outer)) = digits.split_last() else {
        return StridedRun { source: source(offset), stride: 0, len: 1 };
    };
    let mut rest = position / last.size();
    let index = position % last.size();
    let mut base = offset;
    for digit in outer.iter().rev() {
        base += digit.at(rest % digit.size());
        rest /= digit.size();
    }
    let first = base + last.at(index);
    let most = most.min(last.size() - index);
    match last {
        Digit::Strided { stride, .. } => {
            StridedRun { source: source(first), stride: *stride as isize, len: most }
        }
        Digit::List(offsets) => {
            let own = &offsets[index..index + most];
            let stride = own.get(1).map_or(0, |second| second - own[0]);
            let continues = |pair: &&[i64]| match (first < 0, base + pair[1] < 0) {
                (false, false) => pair[1] - pair[0] == stride,
                (is_hole, next_is_hole) => is_hole && next_is_hole,
            };
            let len = 1 + own.windows(2).take_while(continues).count();
            let stride = if len > 1 && first >= 0 { stride as isize } else { 0 };
            StridedRun { source: source(first), stride, len }
        }
    }
}

impl StridedRun {
    /// The index that each element reads, or `None` for a hole.
    pub fn sources(self) -> impl Iterator<Item = Option<usize>> {
        let nth = move |n: usize| Some(self.source?.wrapping_add_signed(n as isize * self.stride));
        (0..self.len).map(nth)
    }
}

impl Digit {
    pub fn size(&self) -> usize {
        match self {
            Digit::Strided { size, .. } => *size,
            Digit::List(offsets) => offsets.len(),
        }
    }

    pub fn at(&self, index: usize) -> i64 {
        match self {
            Digit::Strided { stride, .. } => (index * stride) as i64,
            Digit::List(offsets) => offsets[index],
        }
    }

    fn largest(&self) -> i64 {
        match self {
            Digit::Strided { size, .. } => self.at(size - 1),
            Digit::List(offsets) => offsets.iter().copied().fold(HOLE, i64::max),
        }
    }
}

impl fmt::Display for IndexRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Digits { offset, digits } => {
                write!(f, "{offset}")?;
                digits.iter().try_for_each(|digit| match digit {
                    Digit::Strided { size, stride } => write!(f, " + {size}*{stride}"),
                    Digit::List(offsets) => write!(f, " + {} listed", offsets.len()),
                })
            }
            Self::Joined(parts) => write!(f, "{} parts in turn", parts.len()),
            Self::Composed { first, second } => write!(f, "{first}, then {second}"),
            Self::Filled { rule, filler } => write!(f, "{rule}, holes from {filler}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digits(offset: i64, digits: &[Digit]) -> IndexRule {
        IndexRule::Digits { offset, digits: digits.into() }
    }

    /// A hole is -1.
    fn table(rule: &IndexRule) -> Vec<isize> {
        let sources = rule.runs(0..rule.len()).flat_map(StridedRun::sources);
        sources.map(|source| source.map_or(-1, |index| index as isize)).collect()
    }

    #[test]
    fn runs_are_as_long_as_the_last_digit_allows() {
        let run = |source, stride, len| StridedRun { source, stride, len };
        let padded = digits(10, &[Digit::List([HOLE, HOLE, 4, 2, 0, 1].into())]);
        let expected = [run(None, 0, 2), run(Some(14), -2, 3), run(Some(11), 0, 1)];
        assert_eq!(Vec::from_iter(padded.runs(0..6)), expected);
        assert_eq!(Vec::from_iter(padded.runs(1..4)), [run(None, 0, 1), run(Some(14), -2, 2)]);
    }

    #[test]
    fn appending_puts_new_entries_after_each_row() {
        let shape = |h, w| crate::graph::Shape { n: 1, h, w, c: 1 };
        let rule = IndexRule::appending(shape(2, 2), shape(2, 3)).unwrap();
        assert_eq!(table(&rule), [0, 1, 4, 2, 3, 5]);
        assert_eq!(IndexRule::appending(shape(2, 2), shape(3, 3)), None);
    }

    #[test]
    fn each_kind_of_rule_gives_its_table() {
        let step = |size, stride| Digit::Strided { size, stride };
        let transpose = digits(0, &[step(3, 1), step(2, 3)]);
        assert_eq!(table(&transpose), [0, 3, 1, 4, 2, 5]);
        let padded = digits(1, &[Digit::List([HOLE, HOLE, 4, 2, 0, 1, HOLE].into())]);
        assert_eq!(table(&padded), [-1, -1, 5, 3, 1, 2, -1]);
        assert_eq!(
            (padded.source_bound(), padded.has_holes(), transpose.has_holes()),
            (6, true, false)
        );

        let share = |rule: &IndexRule, len| JoinOperand { rule: rule.clone(), len, operand_len: 6 };
        let joined = IndexRule::joined([share(&transpose, 3), share(&digits(4, &[step(2, 1)]), 1)]);
        assert_eq!(table(&joined), [0, 3, 1, 10, 4, 2, 5, 11]);
        let composed = IndexRule::Composed { first: transpose.into(), second: padded.into() };
        assert_eq!(table(&composed), [-1, -1, 5, 4, 3, 1, -1]);
        let filled = IndexRule::Filled { rule: composed.into(), filler: 6 };
        assert_eq!(table(&filled), [6, 6, 5, 4, 3, 1, 6]);
    }
}
