//! Where each element of a tensor lies in some dense storage, in a form that re-indexing keeps small.
//!
//! An element's row-major position is written in mixed radix, and each digit adds its own offset.
//! A reshape therefore changes nothing, and a slice or a padding touches only one axis.

use crate::graph::IndexRule;
use std::sync::Arc;

pub use crate::graph::{Digit, HOLE};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Indexing {
    shape: Vec<usize>,
    offset: i64,
    /// Most significant first. None has size 1, and neighbours that could be one are one.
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
            Digit::Step { stride, .. } => *stride,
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
        Self::new(shape, 0, [Digit::Step { size, stride: 1 }])
    }

    fn new(shape: Vec<usize>, mut offset: i64, all: impl IntoIterator<Item = Digit>) -> Self {
        if shape.contains(&0) {
            return Self { shape, offset: 0, digits: vec![Digit::Step { size: 0, stride: 0 }] };
        }
        let mut digits: Vec<Digit> = Vec::new();
        for digit in all {
            match (digits.last_mut(), digit) {
                (_, digit) if digit.size() == 1 => offset = (offset + digit.at(0)).max(HOLE),
                (Some(Digit::Step { size, stride }), Digit::Step { size: inner, stride: unit })
                    if *stride == inner * unit =>
                {
                    (*size, *stride) = (*size * inner, unit);
                }
                (_, digit) => digits.push(digit),
            }
        }
        Self { shape, offset, digits }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// `shape` has as many elements.
    pub fn reshaped(&self, shape: Vec<usize>) -> Self {
        Self { shape, ..self.clone() }
    }

    /// Whether the elements are the first ones of the storage, in order.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && matches!(*self.digits, [] | [Digit::Step { stride: 1, .. }])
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

    /// None where an axis ends inside a digit that cannot be divided there.
    pub fn axes(&self) -> Option<Axes> {
        if self.shape.contains(&0) {
            let digits = self.shape.iter().map(|&size| vec![Digit::Step { size, stride: 0 }]);
            return Some(Axes { offset: 0, digits: digits.collect() });
        }
        let mut pending = self.digits.clone();
        let mut digits = vec![Vec::new(); self.shape.len()];
        for (axis, &whole) in digits.iter_mut().zip(&self.shape).rev() {
            let mut rest = whole;
            while rest > 1 {
                let digit = match pending.pop()? {
                    digit if rest.is_multiple_of(digit.size()) => digit,
                    Digit::Step { size, stride } if size.is_multiple_of(rest) => {
                        pending.push(Digit::Step { size: size / rest, stride: stride * rest });
                        Digit::Step { size: rest, stride }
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
            [Digit::Step { stride, .. }] => Some(stride),
            _ => None,
        };
        self.digits.iter().map(stride).collect::<Option<_>>().filter(|_| self.offset >= 0)
    }

    /// Makes `axis` these of its indices, with a hole for each `None`.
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
            vec![Digit::Step { size: offsets.len(), stride: stride as usize }]
        } else {
            vec![Digit::List(offsets)]
        };
    }
}
