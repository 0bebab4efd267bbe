//! When each buffer of a core is next needed, for choosing which to spill.

use crate::pim::plan::BufferId;
use rustc_hash::FxHashMap;
use std::collections::BinaryHeap;

pub struct NextUses {
    /// Each buffer's uses, by their call's place in the core's queue.
    uses: FxHashMap<BufferId, Vec<usize>>,
    /// An entry whose count of uses is out of date stays until it comes to the top.
    heap: BinaryHeap<NextUse>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextUse {
    pub place: usize,
    pub buffer: BufferId,
    uses_left: u32,
}

impl NextUses {
    /// From the buffers that each call of the queue uses.
    pub fn new(queue: impl Iterator<Item = impl Iterator<Item = BufferId>>) -> Self {
        let mut uses = FxHashMap::<BufferId, Vec<usize>>::default();
        for (place, buffers) in queue.enumerate() {
            buffers.for_each(|buffer| uses.entry(buffer).or_default().push(place));
        }
        Self { uses, heap: BinaryHeap::new() }
    }

    /// Notes that a buffer is in the scratchpad, and has this many uses left.
    pub fn update(&mut self, buffer: BufferId, uses_left: u32) {
        let uses = &self.uses[&buffer];
        if let Some(&place) = uses.get(uses.len() - uses_left as usize) {
            self.heap.push(NextUse { place, buffer, uses_left });
        }
    }

    /// `uses_left` gives zero for a buffer that is no longer in the scratchpad.
    pub fn furthest(&mut self, uses_left: impl Fn(BufferId) -> u32) -> Option<NextUse> {
        while self.heap.peek().is_some_and(|top| top.uses_left != uses_left(top.buffer)) {
            self.heap.pop();
        }
        self.heap.peek().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_victim_is_the_buffer_whose_next_use_is_furthest() {
        let queue = [0, 1, 2, 1, 0, 2].map(|buffer| std::iter::once(BufferId::new(buffer)));
        let mut next_uses = NextUses::new(queue.into_iter());
        let mut victim = |uses_left: [u32; 3]| {
            (0..3).for_each(|buffer| next_uses.update(BufferId::new(buffer), uses_left[buffer]));
            let furthest = next_uses.furthest(|buffer| uses_left[buffer.index()]);
            furthest.map(|next| (next.buffer.index(), next.place))
        };
        assert_eq!(victim([2, 2, 2]), Some((2, 2)));
        assert_eq!(victim([1, 1, 2]), Some((0, 4)));
        assert_eq!(victim([0, 1, 2]), Some((1, 3)));
        assert_eq!(victim([0, 0, 0]), None);
    }
}
