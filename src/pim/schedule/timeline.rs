//! When a core, or the global-memory port, is busy.

use crate::chip::Time;
use std::ops::Range;

/// Busy periods that a new one may go before. This bounds the search, and how early data arrives.
const LOOKBACK: usize = 48;

#[derive(Debug, Clone, Default)]
pub struct Timeline {
    /// Disjoint, and in order.
    busy: Vec<Range<Time>>,
}

impl Timeline {
    pub fn end(&self) -> Time {
        self.busy.last().map_or(Time::ZERO, |period| period.end)
    }

    /// The start of the first free period, from `ready` on, that lasts for `duration`.
    pub fn earliest(&self, ready: Time, duration: Time) -> Time {
        let (old, recent) = self.busy.split_at(self.busy.len().saturating_sub(LOOKBACK));
        let mut start = old.last().map_or(ready, |period| period.end.max(ready));
        for period in &recent[recent.partition_point(|period| period.end <= start)..] {
            if start + duration <= period.start {
                break;
            }
            start = period.end;
        }
        start
    }

    pub fn occupy(&mut self, start: Time, duration: Time) {
        let (at, end) =
            (self.busy.partition_point(|period| period.start < start), start + duration);
        match at.checked_sub(1).filter(|&before| self.busy[before].end == start) {
            Some(before) => self.busy[before].end = end,
            None => self.busy.insert(at, start..end),
        }
    }
}
