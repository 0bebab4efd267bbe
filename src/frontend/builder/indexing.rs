//! Where each element of a view lies in the dense storage that it views.
//!
//! Plain strides cannot describe a reshape after a transpose, nor a padding. So an element's
//! row-major position is written in mixed radix, and each [`Digit`] adds its own offset, as in an
//! [`IndexRule`]. The digits do not belong to axes, and so a reshape changes nothing but the shape.
//!
//! To transpose, slice or pad, the digits are first sorted into the [`Axes`], and cut where an axis
//! ends inside one. The operation edits the lists of the axes that it touches, and they are joined
//! again. For example, `[2, 6]` in order is the one digit 12×1 (size × stride). As axes it is
//! `[2×6] [6×1]`, and transposed it is 6×1, 2×6. That can be read as `[3, 4]` too, whose axes are
//! `[3×2] [2×1, 2×6]`. But `[4, 3]` would end an axis inside a digit, and needs a copy.

use crate::graph::IndexRule;
use std::sync::Arc;

pub use crate::graph::{Digit, HOLE};

/// A tensor's shape, and where its elements are stored.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Indexing {
    shape: Vec<usize>,
    offset: i64,
    /// Most significant first. None has size 1, and neighbours that could be one digit are merged,
    /// so that `==` recognises equal views.
    digits: Vec<Digit>,
}

/// An indexing whose digits are sorted into the tensor's axes.
#[derive(Debug, Clone)]
pub struct Axes {
    pub offset: i64,
    pub digits: Vec<Vec<Digit>>,
}

impl Digit {
    /// The least distance in storage between neighbours, or 0 if they all coincide.
    pub fn pitch(&self) -> usize {
        match self {
            Digit::Strided { stride, .. } => *stride,
            Digit::List(offsets) => {
                let stored = offsets.windows(2).filter(|pair| pair[0] >= 0 && pair[1] >= 0);
                let gaps = stored.map(|pair| pair[0].abs_diff(pair[1]) as usize);
                gaps.filter(|&gap| gap > 0).min().unwrap_or(0)
            }
        }
    }
}

impl Indexing {
    pub fn dense(shape: Vec<usize>) -> Self {
        let size = shape.iter().product();
        Self::new(shape, 0, [Digit::Strided { size, stride: 1 }])
    }

    fn new(shape: Vec<usize>, mut offset: i64, all: impl IntoIterator<Item = Digit>) -> Self {
        if shape.contains(&0) {
            return Self { shape, offset: 0, digits: vec![Digit::Strided { size: 0, stride: 0 }] };
        }
        let mut digits: Vec<Digit> = Vec::new();
        for digit in all {
            match (digits.last_mut(), digit) {
                (_, digit) if digit.size() == 1 => offset = (offset + digit.at(0)).max(HOLE),
                (
                    Some(Digit::Strided { size, stride }),
                    Digit::Strided { size: inner, stride: unit },
                ) if *stride == inner * unit => {
                    *size *= inner;
                    *stride = unit;
                }
                (_, digit) => digits.push(digit),
            }
        }
        Self { shape, offset, digits }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn reshaped(&self, shape: Vec<usize>) -> Self {
        debug_assert!(
            shape.contains(&0)
                || shape.iter().product::<usize>() == self.shape.iter().product::<usize>(),
            "a reshape keeps the count of elements"
        );
        Self { shape, ..self.clone() }
    }

    /// Whether the elements are the first ones of the storage, in order.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && matches!(*self.digits, [] | [Digit::Strided { stride: 1, .. }])
    }

    pub fn rule(&self) -> IndexRule {
        IndexRule::Digits { offset: self.offset, digits: self.digits[..].into() }
    }

    /// Each element's offset, in row-major order. It is negative for a hole.
    pub fn offsets(&self) -> impl Iterator<Item = i64> {
        let (outer, inner) = self.digits.split_at(self.digits.len().saturating_sub(1));
        let starts = sums(self.offset, outer);
        let run = inner.first().map_or(1, Digit::size);
        let inner = inner.first();
        let run_from = move |start| (0..run).map(move |i| start + inner.map_or(0, |d| d.at(i)));
        starts.into_iter().flat_map(run_from)
    }

    /// `None` if an axis ends inside a digit that cannot be cut there.
    pub fn axes(&self) -> Option<Axes> {
        if self.shape.contains(&0) {
            let digits = self.shape.iter().map(|&size| vec![Digit::Strided { size, stride: 0 }]);
            return Some(Axes { offset: 0, digits: digits.collect() });
        }
        let mut pending = self.digits.clone();
        let mut digits = vec![Vec::new(); self.shape.len()];
        for (axis, &whole) in digits.iter_mut().zip(&self.shape).rev() {
            let mut rest = whole;
            while rest > 1 {
                let digit = match pending.pop()? {
                    digit if rest.is_multiple_of(digit.size()) => digit,
                    Digit::Strided { size, stride } if size.is_multiple_of(rest) => {
                        pending.push(Digit::Strided { size: size / rest, stride: stride * rest });
                        Digit::Strided { size: rest, stride }
                    }
                    _ => return None,
                };
                rest /= digit.size();
                axis.insert(0, digit);
            }
        }
        Some(Axes { offset: self.offset, digits })
    }
}

/// `start` plus each combination of the digits' offsets, in order.
fn sums(start: i64, digits: &[Digit]) -> Vec<i64> {
    digits.iter().fold(vec![start], |sums, digit| {
        let add = |sum: i64| (0..digit.size()).map(move |index| (sum + digit.at(index)).max(HOLE));
        sums.into_iter().flat_map(add).collect()
    })
}

impl Axes {
    pub fn size(&self, axis: usize) -> usize {
        self.digits[axis].iter().map(Digit::size).product()
    }

    /// The reverse of [`Indexing::axes`].
    pub fn join(self) -> Indexing {
        let shape = (0..self.digits.len()).map(|axis| self.size(axis)).collect();
        Indexing::new(shape, self.offset, self.digits.into_iter().flatten())
    }

    /// What each index of `axis` adds to the offset.
    pub fn along(&self, axis: usize) -> Vec<i64> {
        sums(0, &self.digits[axis])
    }

    /// One stride for each axis, if that is all there is to it.
    pub fn strides(&self) -> Option<Vec<usize>> {
        let stride = |digits: &Vec<Digit>| match **digits {
            [] => Some(0),
            [Digit::Strided { stride, .. }] => Some(stride),
            _ => None,
        };
        self.digits.iter().map(stride).collect::<Option<_>>().filter(|_| self.offset >= 0)
    }

    /// Replaces `axis` by these of its indices, with a hole for each `None`.
    pub fn take(&mut self, axis: usize, indices: impl Iterator<Item = Option<usize>>) {
        let digits = &self.digits[axis];
        let offset = |mut index: usize| {
            let parts = digits.iter().rev().map(|digit| {
                let part = digit.at(index % digit.size());
                index /= digit.size();
                part
            });
            parts.sum::<i64>().max(HOLE)
        };
        let offsets: Arc<[i64]> = indices.map(|index| index.map_or(HOLE, offset)).collect();
        let first = offsets.first().copied().unwrap_or(0);
        let stride = offsets.get(1).map_or(0, |second| second - first);
        let is_even = offsets.windows(2).all(|pair| pair[1] - pair[0] == stride);
        self.digits[axis] = if first >= 0 && stride >= 0 && is_even {
            self.offset += first;
            vec![Digit::Strided { size: offsets.len(), stride: stride as usize }]
        } else {
            vec![Digit::List(offsets)]
        };
    }
}

/// The order of axes that undoes a transposition by `order`.
pub fn inverse_permutation(order: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&place| order[place]);
    inverse
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transposed(rows: usize, columns: usize) -> Indexing {
        let mut axes = Indexing::dense(vec![rows, columns]).axes().unwrap();
        axes.digits.reverse();
        axes.join()
    }

    #[test]
    fn a_reshape_has_axes_only_where_it_cuts_digits_evenly() {
        let view = transposed(2, 6);
        assert_eq!(Vec::from_iter(view.offsets()), [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11]);
        let axes = view.reshaped(vec![3, 4]).axes().unwrap();
        assert_eq!(axes.along(0), [0, 2, 4]);
        assert_eq!(axes.along(1), [0, 6, 1, 7]);
        assert_eq!(axes.strides(), None);
        assert!(view.reshaped(vec![4, 3]).axes().is_none());
    }

    #[test]
    fn an_even_slice_keeps_strides_and_a_padding_has_holes() {
        let mut axes = Indexing::dense(vec![2, 6]).axes().unwrap();
        axes.take(1, [1, 3, 5].into_iter().map(Some));
        assert_eq!((axes.offset, axes.strides()), (1, Some(vec![6, 2])));
        axes.take(0, [None, Some(1)].into_iter());
        assert_eq!(
            Vec::from_iter(axes.join().offsets().map(|at| at.max(-1))),
            [-1, -1, -1, 7, 9, 11]
        );
    }

    #[test]
    fn transposing_back_is_recognised_as_dense() {
        let mut axes = transposed(3, 5).axes().unwrap();
        axes.digits.reverse();
        assert_eq!(axes.join(), Indexing::dense(vec![3, 5]));
        assert_eq!(inverse_permutation(&[2, 0, 1]), [1, 2, 0]);
    }
}
