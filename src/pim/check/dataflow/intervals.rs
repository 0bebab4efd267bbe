//! A value for every byte of a memory, kept as runs of equal values.

use std::ops::Range;

/// Every byte starts with the default value.
///
/// A sorted vector is quicker than a tree here, since a buffer has few runs, and is filled roughly
/// from front to back.
#[derive(Debug, Clone, Default)]
pub struct IntervalMap<T> {
    /// Each byte at which the value changes, in order, and the value from there on.
    changes: Vec<(usize, T)>,
}

impl<T: Copy + Eq + Default> IntervalMap<T> {
    #[inline]
    pub fn set(&mut self, bytes: Range<usize>, value: T) {
        if bytes.is_empty() {
            return;
        }
        // The changes from `first` up to `last` lie in `bytes` or at its end, and are replaced.
        let last = self.changes_up_to(bytes.end);
        let inside = self.changes[..last].iter().rev().take_while(|change| change.0 >= bytes.start);
        let mut first = last - inside.count();
        let opening = (value != self.after(first)).then_some((bytes.start, value));
        let closing = (value != self.after(last)).then_some((bytes.end, self.after(last)));
        for change in opening.into_iter().chain(closing) {
            if first < last {
                self.changes[first] = change;
            } else {
                self.changes.insert(first, change);
            }
            first += 1;
        }
        if first < last {
            self.changes.drain(first..last);
        }
    }

    /// The value of `byte`, and the first byte after it that has another.
    #[inline]
    pub fn run_at(&self, byte: usize) -> (T, usize) {
        self.run(self.changes_up_to(byte))
    }

    /// The runs that make up `bytes`, in order.
    #[inline]
    pub fn runs(&self, mut bytes: Range<usize>) -> impl Iterator<Item = (Range<usize>, T)> {
        (self.changes_up_to(bytes.start)..).map_while(move |changes| {
            if bytes.is_empty() {
                return None;
            }
            let (value, end) = self.run(changes);
            let run = bytes.start..end.min(bytes.end);
            bytes.start = run.end;
            Some((run, value))
        })
    }

    /// The runs whose value is not the default.
    pub fn filled(&self) -> impl Iterator<Item = (Range<usize>, T)> {
        self.runs(0..usize::MAX).filter(|(_, value)| *value != T::default())
    }

    #[inline]
    fn changes_up_to(&self, byte: usize) -> usize {
        match self.changes.last() {
            Some(last) if last.0 > byte => self.changes.partition_point(|change| change.0 <= byte),
            _ => self.changes.len(),
        }
    }

    /// The value after this many changes, and where it ends.
    #[inline]
    fn run(&self, changes: usize) -> (T, usize) {
        (self.after(changes), self.changes.get(changes).map_or(usize::MAX, |next| next.0))
    }

    #[inline]
    fn after(&self, changes: usize) -> T {
        changes.checked_sub(1).map_or(T::default(), |last| self.changes[last].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn it_agrees_with_an_array_of_bytes_and_joins_equal_neighbours() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        let mut map = IntervalMap::<u8>::default();
        let mut bytes = [0u8; 40];
        for _ in 0..2000 {
            let start = random.random_range(0..30);
            let range = start..start + random.random_range(0..10);
            let value = random.random_range(0..3);
            map.set(range.clone(), value);
            bytes[range].fill(value);

            let start = random.random_range(0..40);
            let runs = map.runs(start..40).map(|(run, value)| vec![value; run.len()]);
            let expected = bytes[start..].chunk_by(|a, b| a == b);
            assert_eq!(Vec::from_iter(runs), Vec::from_iter(expected));
            assert_eq!(map.run_at(start).0, bytes[start]);
        }
    }
}
