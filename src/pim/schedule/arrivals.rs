//! How many of each buffer's leading bytes have arrived, and who waits for more.
//!
//! Each writer of a buffer works from front to back, and so has a *front*: the first byte that it
//! has yet to write. All bytes before the lowest front have arrived. That one number lets a reader
//! start while the rest is on its way.

use super::open_calls::StreamId;
use super::streams::PAST_END;
use crate::pim::plan::{Buffer, BufferId, Call, CallId, Location, Plan};
use index_vec::IndexVec;
use smallvec::SmallVec;
use std::ops::Range;

pub struct Arrivals {
    fronts: IndexVec<CallId, Front>,
    buffers: IndexVec<BufferId, FillState>,
    /// Waiting streams whose bytes have come. The caller takes them away.
    pub served: Vec<StreamId>,
}

#[derive(Clone, Copy)]
struct Front {
    byte: u32,
    has_moved: bool,
}

struct FillState {
    arrived: u32,
    /// From the first writer that has yet to end.
    writers: Range<CallId>,
    waiters: SmallVec<[Waiter; 1]>,
}

#[derive(Clone, Copy)]
struct Waiter {
    stream: StreamId,
    bytes: u32,
}

impl Arrivals {
    pub fn new(plan: &Plan) -> Self {
        let front = |call: &Call| Front { byte: call.first_byte(), has_moved: false };
        let state = |buffer: &Buffer| FillState {
            arrived: if buffer.persistent.is_some() { PAST_END } else { 0 },
            writers: buffer.writers.clone(),
            waiters: SmallVec::new(),
        };
        Self {
            fronts: plan.calls.iter().map(front).collect(),
            buffers: plan.buffers.iter().map(state).collect(),
            served: vec![],
        }
    }

    /// Whether `bytes` from `start` on have arrived. If not, `stream` is served when they have.
    ///
    /// The byte after them counts too: pimsim-nn takes ranges that touch to overlap, and would hold up
    /// the core until the instruction that writes it had ended.
    #[inline]
    pub fn has_or_waits(&mut self, stream: StreamId, start: Location, bytes: u32) -> bool {
        let state = &mut self.buffers[start.buffer];
        let bytes = start.offset + bytes + 1;
        if state.arrived < bytes {
            state.waiters.push(Waiter { stream, bytes });
        }
        state.arrived >= bytes
    }

    /// Moves the front of `writer`, which writes from `start` on, to `front` bytes past that.
    #[inline]
    pub fn advance(&mut self, writer: CallId, start: Location, front: u32) {
        self.fronts[writer] = Front { byte: front.saturating_add(start.offset), has_moved: true };
        let state = &mut self.buffers[start.buffer];
        let mut arrived = PAST_END;
        for front in &self.fronts[state.writers.clone()] {
            arrived = arrived.min(front.byte);
            if !front.has_moved {
                // The writers after this one start further on.
                break;
            }
            if arrived == PAST_END {
                state.writers.start += 1;
            }
        }
        if state.arrived == arrived {
            return;
        }
        debug_assert!(arrived > state.arrived, "{} fills from front to back", start.buffer);
        state.arrived = arrived;
        if state.waiters.iter().all(|waiter| waiter.bytes > arrived) {
            return;
        }
        state.waiters.retain(|waiter| {
            if waiter.bytes <= arrived {
                self.served.push(waiter.stream);
            }
            waiter.bytes > arrived
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pim::Unit;
    use crate::pim::fixture::Fixture;
    use crate::pim::plan::ids;

    #[test]
    fn a_reader_is_served_once_the_slowest_writer_has_passed_its_bytes() {
        let plan = Fixture::residual_block().plan();
        // The first operand of `a` starts with a row of padding, and then the padding on the left.
        let buffer = plan.buffers.position(|buffer| ids(&buffer.writers).count() > 2).unwrap();
        let writers = Vec::from_iter(ids(&plan.buffers[buffer].writers));
        let starts = Vec::from_iter(writers.iter().map(|&call| plan.calls[call].first_byte()));
        assert_eq!(starts[..3], [0, 32, 36]);
        let at = |offset: usize| plan.start_of(buffer).plus(offset);
        let reader = StreamId { open: 0.into(), unit: Unit::Vector };

        let mut arrivals = Arrivals::new(&plan);
        assert!(!arrivals.has_or_waits(reader, at(8), 8));
        arrivals.advance(writers[1], at(32), PAST_END);
        arrivals.advance(writers[0], at(0), 16);
        assert_eq!(arrivals.served, [], "byte 16 touches the read");
        arrivals.advance(writers[0], at(0), 17);
        assert_eq!(arrivals.served, [reader]);

        arrivals.advance(writers[0], at(0), PAST_END);
        assert!(arrivals.has_or_waits(reader, at(0), 35));
        assert!(!arrivals.has_or_waits(reader, at(0), 36));
    }
}
