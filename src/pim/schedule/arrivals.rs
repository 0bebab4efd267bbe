//! How many of each buffer's leading bytes have arrived, and who waits for more.

use super::progress::Strand;
use super::script::ALL;
use crate::pim::plan::{Buffer, BufferId, CallId, Plan, Spot};
use index_vec::{IndexVec, index_vec};
use smallvec::SmallVec;

pub struct Arrivals {
    /// For each call, the first byte of its buffer that it has yet to write.
    unwritten: IndexVec<CallId, Unwritten>,
    buffers: IndexVec<BufferId, Filling>,
    /// Strands whose bytes have come.
    pub served: Vec<Strand>,
}

#[derive(Clone, Copy)]
struct Unwritten {
    byte: u32,
    has_begun: bool,
}

#[derive(Clone)]
struct Filling {
    arrived: u32,
    /// Those that have yet to end, and any between them.
    writers: std::ops::Range<CallId>,
    waiting: SmallVec<[Waiter; 1]>,
}

#[derive(Clone, Copy)]
struct Waiter {
    strand: Strand,
    bytes: u32,
}

impl Arrivals {
    pub fn new(plan: &Plan) -> Self {
        let mut unwritten = index_vec![Unwritten { byte: 0, has_begun: false }; plan.calls.len()];
        unwritten.iter_mut().zip(&plan.calls).for_each(|(own, call)| own.byte = call.first_byte());
        let filling = |buffer: &Buffer| Filling {
            arrived: if buffer.lasting.is_some() { ALL } else { 0 },
            writers: buffer.writers.clone(),
            waiting: SmallVec::new(),
        };
        let buffers = plan.buffers.iter().map(filling).collect();
        Self { unwritten, buffers, served: vec![] }
    }

    /// Whether `bytes` from `spot` on have arrived. If not, the strand is served when they have.
    /// The byte after them counts too: pimsim-nn takes ranges that touch to overlap, and would hold up
    /// the core until the instruction that writes it had ended.
    #[inline]
    pub fn has(&mut self, strand: Strand, spot: Spot, bytes: u32) -> bool {
        let filling = &mut self.buffers[spot.buffer];
        let bytes = spot.offset + bytes + 1;
        if filling.arrived < bytes {
            filling.waiting.push(Waiter { strand, bytes });
        }
        filling.arrived >= bytes
    }

    /// The first byte that `writer` has yet to write is now `unwritten` past `to`.
    #[inline]
    pub fn note(&mut self, writer: CallId, to: Spot, unwritten: u32) {
        self.unwritten[writer] =
            Unwritten { byte: unwritten.saturating_add(to.offset), has_begun: true };
        let filling = &mut self.buffers[to.buffer];
        let mut arrived = ALL;
        for Unwritten { byte, has_begun } in &self.unwritten[filling.writers.clone()] {
            arrived = arrived.min(*byte);
            if !has_begun {
                // The writers after this one start further on.
                break;
            }
            filling.writers.start += usize::from(arrived == ALL);
        }
        if std::mem::replace(&mut filling.arrived, arrived) != arrived {
            filling.waiting.retain(|waiter| {
                self.served.extend((waiter.bytes <= arrived).then_some(waiter.strand));
                waiter.bytes > arrived
            });
        }
    }
}
