//! Scratchpad allocation, as each core admits its calls by rank.
//!
//! A buffer gets its address when its first user is admitted, and gives it back when its last user
//! has *ended*. So reusing an address never makes an operation wait for the old contents' readers.
//!
//! If a call's buffer finds no room, there are three remedies, in this order:
//! 1. Wait, if enough buffers will be freed by the calls that are already running.
//! 2. Spill the buffer whose next use is furthest away to global memory (Belady's rule).
//! 3. If only the call's own buffers are left, and lie in each other's way, spill those too and
//!    start again from an empty scratchpad.
//!
//! Only a buffer's own core stores and reloads it, so spills need no signals and cannot race. A
//! reloaded buffer takes a new id, so that each id has one address.

use super::first_fit::FirstFit;
use super::next_use::NextUses;
use crate::pim::Context;
use crate::pim::kernel::{Slot, Unit};
use crate::pim::plan::{BufferId, CallId, Location, Plan, RoutineId, Use, Work};
use index_vec::{IndexVec, index_vec};
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use pimc_target::{Core, CoreId};
use smallvec::SmallVec;
use std::ops::Range;

pub struct Allocator<'a> {
    context: &'a Context<'a>,
    /// By the ids that the plan had at first.
    buffers: IndexVec<BufferId, BufferState>,
    scratchpads: IndexVec<CoreId, Scratchpad>,
    /// Also by the new ids of reloaded buffers.
    addresses: IndexVec<BufferId, Option<u32>>,
    /// For each new id, the buffer that it is a reload of.
    reloaded: Vec<BufferId>,
    renamings: Vec<Renaming>,
}

/// A core's calls by rank, and how many of them it has admitted.
#[derive(Default)]
pub struct Queue {
    pub calls: Vec<CallId>,
    pub admitted: usize,
}

/// The answer to a core that would admit its next call.
pub enum Admission {
    Granted,
    /// Ask again when another of the core's calls has ended.
    Wait,
    /// Ask again when this has been done.
    After(SpillMove),
}

/// A whole buffer's move to or from global memory.
#[derive(Debug, Clone, Copy)]
pub struct SpillMove {
    pub buffer: BufferId,
    pub direction: Direction,
    /// In its core's spill area. `None` for constants, which are in global memory anyway.
    pub spill_offset: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
pub enum Direction {
    Spill,
    Reload,
}

pub struct Allocation {
    pub addresses: IndexVec<BufferId, Option<u32>>,
    /// The global memory that each core's spills take.
    pub spill_areas: IndexVec<CoreId, usize>,
}

/// A call that finds a buffer under a new id.
struct Renaming {
    call: CallId,
    from: BufferId,
    to: BufferId,
}

#[derive(Clone, Copy, Default)]
struct BufferState {
    /// What it takes of a scratchpad.
    size: usize,
    /// Bytes past its end that an `mvmul` counts as reading, so that a neighbour there would stall.
    /// They are kept free too, where there is room.
    guard: u32,
    /// `None` while it is not in the scratchpad.
    reservation: Option<Reservation>,
    /// Uses by calls that have yet to be admitted, and by admitted ones that have yet to end.
    uses_left: u32,
    active_uses: u32,
    is_written: bool,
    /// Where it was spilled, and whether that copy is current.
    spill_offset: Option<usize>,
    is_saved: bool,
}

#[derive(Clone, Copy)]
struct Reservation {
    /// The buffer's id while it lies here.
    id: BufferId,
    address: u32,
    bytes: u32,
    /// Its place in its scratchpad's list of occupants.
    index: u32,
}

struct Scratchpad {
    space: FirstFit,
    occupants: Vec<BufferId>,
    /// Less the persistent buffers.
    capacity: usize,
    /// The bytes of the occupants that have uses left, and that waiting would therefore not free.
    still_needed: usize,
    spill_space: FirstFit,
    spill_area: usize,
    /// Whether all of it is being spilled: the third remedy.
    is_clearing: bool,
    /// Made when it first lacks room, since most never do.
    next_uses: Option<NextUses>,
}

impl<'a> Allocator<'a> {
    pub fn new(context: &'a Context<'a>, plan: &Plan) -> Result<Self> {
        let sizes = plan.buffers.iter().map(|buffer| context.reserved_bytes(buffer));
        let mut buffers: IndexVec<BufferId, BufferState> =
            sizes.map(|size| BufferState { size, ..BufferState::default() }).collect();
        for call in plan.calls.indices() {
            plan.uses(call).for_each(|one| buffers[one.location.buffer].uses_left += 1);
        }
        for input in crossbar_inputs(plan) {
            let core = context.target.core(input.core);
            let read = core.cells().rows() * context.element_bytes();
            buffers[input.buffer].guard = read.next_multiple_of(context.alignment(core)) as u32;
        }
        let mut allocator = Self {
            context,
            buffers,
            scratchpads: context.target.cores().map(|(_, core)| Scratchpad::new(core)).collect(),
            addresses: index_vec![None; plan.buffers.len()],
            reloaded: vec![],
            renamings: vec![],
        };
        allocator.place_persistent(plan)?;
        Ok(allocator)
    }

    /// Finds room for the buffers of the next call in a core's queue. A core is idle if all the calls
    /// that it has admitted have ended.
    pub fn admit(
        &mut self,
        plan: &Plan,
        core: CoreId,
        queue: &Queue,
        is_idle: bool,
    ) -> Result<Admission> {
        let call = queue.calls[queue.admitted];
        let mut uses = SmallVec::<[Use; 8]>::new();
        let mut persistent = SmallVec::<[Use; 2]>::new();
        plan.uses_on(call, core).for_each(|one| {
            match plan.buffers[one.location.buffer].persistent {
                Some(_) => persistent.push(one),
                None => uses.push(one),
            }
        });
        // A state's readers come before its writer in the queue, and must have ended.
        let is_in_use = |one: &Use| self.buffers[one.location.buffer].active_uses > 0;
        if persistent.iter().any(|one| one.writes && is_in_use(one)) {
            return Ok(Admission::Wait);
        }
        if let Some(spill) = self.continue_clearing(plan, core)? {
            return Ok(Admission::After(spill));
        }
        for buffer in uses.iter().map(|one| one.location.buffer) {
            while self.buffers[buffer].reservation.is_none() {
                let answer = match self.find_space(core, buffer) {
                    Some(space) => self.move_in(core, buffer, space).map(Admission::After),
                    None => self.make_room(plan, queue, buffer, is_idle)?,
                };
                if let Some(answer) = answer {
                    return Ok(answer);
                }
                if self.scratchpads[core].is_clearing {
                    return self.admit(plan, core, queue, is_idle);
                }
            }
        }
        uses.into_iter().for_each(|one| self.grant(call, one));
        persistent.into_iter().for_each(|one| self.begin_use(call, one.location.buffer));
        Ok(Admission::Granted)
    }

    /// Pins a buffer that is in the scratchpad, until [`Self::end_use`].
    pub fn begin_use(&mut self, call: CallId, buffer: BufferId) {
        let state = &mut self.buffers[buffer];
        state.active_uses += 1;
        if let Some(Reservation { id, .. }) = state.reservation
            && id != buffer
        {
            self.renamings.push(Renaming { call, from: buffer, to: id });
        }
    }

    /// After its last use, a buffer gives back its room, in the scratchpad and among the spills.
    pub fn end_use(&mut self, plan: &Plan, id: BufferId) {
        let state = &mut self.buffers[id];
        state.active_uses -= 1;
        if state.active_uses + state.uses_left == 0 {
            let buffer = &plan.buffers[id];
            if let Some(offset) = state.spill_offset {
                self.scratchpads[buffer.core].spill_space.free(offset..offset + buffer.bytes);
            }
            self.move_out(buffer.core, id);
        }
    }

    /// Adds the reloaded buffers to the plan, and has their users name them.
    pub fn finish(self, plan: &mut Plan) -> Allocation {
        for original in self.reloaded {
            plan.buffers.push(plan.buffers[original].clone());
        }
        for Renaming { call, from, to } in self.renamings {
            let rename = |location: &mut Location| {
                if location.buffer == from {
                    location.buffer = to;
                }
            };
            match &mut plan.calls[call].work {
                Work::Task(task) => plan.tasks[*task].slots.iter_mut().flatten().for_each(rename),
                Work::Transfer(transfer) => transfer.movement.locations_mut().for_each(rename),
            }
        }
        Allocation {
            addresses: self.addresses,
            spill_areas: self.scratchpads.iter().map(|scratchpad| scratchpad.spill_area).collect(),
        }
    }

    /// They lie at the start of their scratchpads for good, and take no part in what follows.
    fn place_persistent(&mut self, plan: &Plan) -> Result<()> {
        let buffers = plan.buffers.iter_enumerated();
        for (id, buffer) in buffers.filter(|(_, buffer)| buffer.persistent.is_some()) {
            let size = self.buffers[id].size;
            let scratchpad = &mut self.scratchpads[buffer.core];
            let address = scratchpad.space.allocate(size).ok_or_else(|| {
                let name = &self.context.network[buffer.layer].name;
                let core = buffer.core;
                Resource::Scratchpad.lacking(format!("{core} has no room for its part of `{name}`"))
            })?;
            self.addresses[id] = Some(address as u32);
            scratchpad.capacity -= size;
        }
        Ok(())
    }

    /// Counts one use of a transient buffer as admitted.
    fn grant(&mut self, call: CallId, Use { location, writes }: Use) {
        self.begin_use(call, location.buffer);
        let state = &mut self.buffers[location.buffer];
        let scratchpad = &mut self.scratchpads[location.core];
        state.uses_left -= 1;
        if writes {
            state.is_written = true;
            state.is_saved = false;
        }
        if let Some(next_uses) = &mut scratchpad.next_uses {
            next_uses.update(location.buffer, state.uses_left);
        }
        if state.uses_left == 0 {
            scratchpad.still_needed -= state.size;
        }
    }

    /// With room for its guard if there is any, until the core has had to spill.
    fn find_space(&mut self, core: CoreId, buffer: BufferId) -> Option<Range<usize>> {
        let BufferState { size, guard, .. } = self.buffers[buffer];
        let scratchpad = &mut self.scratchpads[core];
        let guard = if scratchpad.next_uses.is_none() { guard as usize } else { 0 };
        let mut allocate = |bytes| scratchpad.space.allocate(bytes).map(|at| at..at + bytes);
        allocate(size + guard).or_else(|| allocate(size))
    }

    /// Chooses among the three remedies. `None` if room was made at once, or clearing has begun.
    fn make_room(
        &mut self,
        plan: &Plan,
        queue: &Queue,
        buffer: BufferId,
        is_idle: bool,
    ) -> Result<Option<Admission>> {
        let core = plan.buffers[buffer].core;
        let Scratchpad { still_needed, capacity, .. } = self.scratchpads[core];
        let waiting_helps = still_needed + self.buffers[buffer].size <= capacity;
        if waiting_helps && !is_idle {
            return Ok(Some(Admission::Wait));
        }
        if let Some(victim) = self.needed_latest(plan, core, queue)
            && self.buffers[victim].active_uses == 0
        {
            return Ok(self.evict(plan, victim)?.map(Admission::After));
        }
        if !is_idle {
            return Ok(Some(Admission::Wait));
        }
        self.require_room(plan, core, queue.calls[queue.admitted])?;
        self.scratchpads[core].is_clearing = true;
        Ok(None)
    }

    /// Among the occupants that the next call does not use.
    fn needed_latest(&mut self, plan: &Plan, core: CoreId, queue: &Queue) -> Option<BufferId> {
        let scratchpad = &mut self.scratchpads[core];
        let uses_left = |buffer: BufferId| {
            let state = &self.buffers[buffer];
            if state.reservation.is_some() { state.uses_left } else { 0 }
        };
        let next_uses = scratchpad.next_uses.get_or_insert_with(|| {
            let used = |&call: &CallId| plan.uses_on(call, core).map(|one| one.location.buffer);
            let mut next_uses = NextUses::new(queue.calls.iter().map(used));
            for &buffer in &scratchpad.occupants {
                next_uses.update(buffer, uses_left(buffer));
            }
            next_uses
        });
        let furthest = next_uses.furthest(uses_left);
        furthest.filter(|next| next.place > queue.admitted).map(|next| next.buffer)
    }

    /// Goes on emptying a scratchpad that is being cleared, as far as the next spill.
    fn continue_clearing(&mut self, plan: &Plan, core: CoreId) -> Result<Option<SpillMove>> {
        if !self.scratchpads[core].is_clearing {
            return Ok(None);
        }
        while let Some(&buffer) = self.scratchpads[core].occupants.last() {
            if let Some(spill) = self.evict(plan, buffer)? {
                return Ok(Some(spill));
            }
        }
        self.scratchpads[core].is_clearing = false;
        Ok(None)
    }

    /// Frees the buffer's room, or else gives the spill that must come first.
    fn evict(&mut self, plan: &Plan, id: BufferId) -> Result<Option<SpillMove>> {
        let state = &mut self.buffers[id];
        let buffer = &plan.buffers[id];
        debug_assert_eq!(state.active_uses, 0, "no running call uses {id}");
        if !state.is_written || state.is_saved || buffer.constants.is_some() {
            self.move_out(buffer.core, id);
            return Ok(None);
        }
        let scratchpad = &mut self.scratchpads[buffer.core];
        let offset = state.spill_offset.or_else(|| scratchpad.spill_space.allocate(buffer.bytes));
        let offset =
            offset.ok_or_else(|| Error::Internal("spills have used up every address".into()))?;
        state.spill_offset = Some(offset);
        state.is_saved = true;
        scratchpad.spill_area = scratchpad.spill_area.max(offset + buffer.bytes);
        Ok(Some(SpillMove { buffer: id, direction: Direction::Spill, spill_offset: Some(offset) }))
    }

    /// Gives the reload that brings its contents back, if it had any.
    fn move_in(
        &mut self,
        core: CoreId,
        buffer: BufferId,
        space: Range<usize>,
    ) -> Option<SpillMove> {
        let state = &mut self.buffers[buffer];
        let scratchpad = &mut self.scratchpads[core];
        let address = space.start as u32;
        let mut id = buffer;
        let mut reload = None;
        if state.is_written {
            self.reloaded.push(buffer);
            id = self.addresses.push(None);
            let spill_offset = state.spill_offset;
            reload = Some(SpillMove { buffer, direction: Direction::Reload, spill_offset });
        }
        self.addresses[id] = Some(address);
        let index = scratchpad.occupants.len() as u32;
        state.reservation = Some(Reservation { id, address, bytes: space.len() as u32, index });
        scratchpad.occupants.push(buffer);
        scratchpad.still_needed += state.size;
        if let Some(next_uses) = &mut scratchpad.next_uses {
            next_uses.update(buffer, state.uses_left);
        }
        reload
    }

    fn move_out(&mut self, core: CoreId, buffer: BufferId) {
        let state = &mut self.buffers[buffer];
        let Some(Reservation { address, bytes, index, .. }) = state.reservation.take() else {
            return;
        };
        let scratchpad = &mut self.scratchpads[core];
        scratchpad.space.free(address as usize..(address + bytes) as usize);
        if state.uses_left > 0 {
            scratchpad.still_needed -= state.size;
        }
        scratchpad.occupants.swap_remove(index as usize);
        if let Some(&moved) = scratchpad.occupants.get(index as usize)
            && let Some(reservation) = &mut self.buffers[moved].reservation
        {
            reservation.index = index;
        }
    }

    /// Refuses a call that even an empty scratchpad has no room for.
    fn require_room(&self, plan: &Plan, id: CoreId, call: CallId) -> Result<()> {
        let mut buffers = Vec::from_iter(plan.uses_on(call, id).map(|one| one.location.buffer));
        buffers.retain(|&buffer| plan.buffers[buffer].persistent.is_none());
        buffers.sort_unstable();
        buffers.dedup();
        let needed: usize = buffers.into_iter().map(|buffer| self.buffers[buffer].size).sum();
        let capacity = self.scratchpads[id].capacity;
        if needed <= capacity {
            return Ok(());
        }
        let core = self.context.target.core(id);
        let persistent = core.addressable_bytes() - capacity;
        Err(Resource::Scratchpad.lacking(format!(
            "a step of `{}` needs {needed} bytes of scratchpad, and a core has {}",
            self.context.network[plan.calls[call].layer].name,
            core.local_bytes() - persistent as u64
        )))
    }
}

impl Scratchpad {
    fn new(core: &Core) -> Self {
        Self {
            space: FirstFit::new(core.addressable_bytes()),
            occupants: vec![],
            capacity: core.addressable_bytes(),
            still_needed: 0,
            spill_space: FirstFit::new(usize::MAX),
            spill_area: 0,
            is_clearing: false,
            next_uses: None,
        }
    }
}

/// The first operand of each task that uses the crossbars.
fn crossbar_inputs(plan: &Plan) -> impl Iterator<Item = Location> {
    let multiplies: IndexVec<RoutineId, bool> =
        plan.routines.iter().map(|routine| routine.uses(Unit::Matrix)).collect();
    let tasks = plan.tasks.iter().filter(move |task| multiplies[task.routine]);
    tasks.filter_map(|task| task.location(Slot::Operand(0)))
}
