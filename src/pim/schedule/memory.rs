//! Scratchpad allocation, as the interleaver admits each core's calls in order.
//!
//! A buffer's place is given back when its last user has ended, so reuse makes nothing wait. When
//! waiting would not make room, the buffer that is needed latest spills to global memory. Only its
//! own core stores and reloads it, so spills need no signals and cannot race.

use super::arena::Arena;
use super::outlook::Outlook;
use crate::pim::Context;
use crate::pim::kernel::{Slot, Unit};
use crate::pim::plan::{BufferId, CallId, Plan, RoutineId, Use, Work};
use index_vec::{IndexVec, index_vec};
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use pimc_target::CoreId;
use std::ops::Range;

pub enum Admission {
    Granted,
    /// Until another of the core's calls has ended.
    Wait,
    /// Ask again when this has been done.
    After(Exchange),
}

/// A whole buffer's way to or from global memory.
#[derive(Debug, Clone, Copy)]
pub struct Exchange {
    pub buffer: BufferId,
    pub is_store: bool,
    /// `None` for constants, which have their own.
    pub spill_offset: Option<usize>,
}

/// A core's calls, and how many of them it has admitted.
#[derive(Default)]
pub struct Queue {
    pub calls: Vec<CallId>,
    pub admitted: usize,
}

pub struct Memory<'a> {
    context: &'a Context<'a>,
    tenants: IndexVec<BufferId, Tenant>,
    pads: IndexVec<CoreId, Scratchpad>,
    /// A buffer that comes back from a spill takes a new id, so each id has one address.
    addresses: IndexVec<BufferId, Option<u32>>,
    originals: Vec<BufferId>,
    renamings: Vec<Renaming>,
}

/// What the plan has become.
pub struct Allocation {
    pub addresses: IndexVec<BufferId, Option<u32>>,
    /// The global memory that each core's spills take.
    pub spill_areas: IndexVec<CoreId, usize>,
}

struct Renaming {
    call: CallId,
    from: BufferId,
    to: BufferId,
}

#[derive(Clone, Copy, Default)]
struct Tenant {
    /// Its id now, and its place among its core's residents.
    residence: Option<Residence>,
    /// Users that have yet to be admitted, and admitted ones that have yet to end.
    to_come: u32,
    at_work: u32,
    is_written: bool,
    /// Where it was spilled, and whether that copy is current.
    spill_offset: Option<usize>,
    is_saved: bool,
    /// Bytes past its end that an `mvmul` counts as reading, so that a neighbour there would stall.
    shadow: u32,
}

#[derive(Clone, Copy)]
struct Residence {
    id: BufferId,
    address: u32,
    bytes: u32,
    seat: u32,
}

struct Scratchpad {
    arena: Arena,
    residents: Vec<BufferId>,
    /// Less the buffers that last.
    capacity: usize,
    /// The bytes of the residents that have users to come.
    awaited: usize,
    spills: Arena,
    spill_area: usize,
    /// The call in hand has its own buffers in each other's way, and needs an empty scratchpad.
    is_clearing: bool,
    /// Made for the first spill.
    outlook: Option<Outlook>,
}

impl<'a> Memory<'a> {
    pub fn new(context: &'a Context<'a>, plan: &Plan) -> Result<Self> {
        let mut tenants: IndexVec<BufferId, Tenant> =
            index_vec![Tenant::default(); plan.buffers.len()];
        for one in plan.calls.indices().flat_map(|call| plan.uses(call)) {
            tenants[one.spot.buffer].to_come += 1;
        }
        let shadow = (context.target.plain_core().cells().rows() * context.element_bytes())
            .next_multiple_of(context.alignment);
        crossbar_inputs(plan).for_each(|buffer| tenants[buffer].shadow = shadow as u32);
        let pad = |_| Scratchpad {
            arena: Arena::new(context.target.plain_core().addressable_bytes()),
            residents: vec![],
            capacity: context.target.plain_core().addressable_bytes(),
            awaited: 0,
            spills: Arena::new(usize::MAX),
            spill_area: 0,
            is_clearing: false,
            outlook: None,
        };
        let mut memory = Self {
            context,
            tenants,
            pads: (0..context.cores).map(pad).collect(),
            addresses: index_vec![None; plan.buffers.len()],
            originals: vec![],
            renamings: vec![],
        };
        memory.place_lasting(plan).map(|()| memory)
    }

    /// They lie at the start of their scratchpads, and take no part in what follows.
    fn place_lasting(&mut self, plan: &Plan) -> Result<()> {
        for (id, held) in plan.buffers.iter_enumerated().filter(|(_, held)| held.lasting.is_some())
        {
            let size = self.context.place_for(held.bytes);
            let pad = &mut self.pads[held.core];
            let address = pad.arena.take(size).ok_or_else(|| {
                let name = &self.context.network[held.layer].name;
                let core = held.core;
                Resource::Scratchpad.lacking(format!("{core} has no room for its part of `{name}`"))
            })?;
            self.addresses[id] = Some(address as u32);
            pad.capacity -= size;
        }
        Ok(())
    }

    /// Finds places for the buffers of the next call in a core's queue.
    pub fn admit(
        &mut self,
        plan: &Plan,
        core: CoreId,
        queue: &Queue,
        is_idle: bool,
    ) -> Result<Admission> {
        let call = queue.calls[queue.admitted];
        let uses = plan.passing_uses_on(call, core);
        let lasting =
            plan.uses_on(call, core).filter(|one| plan.buffers[one.spot.buffer].lasting.is_some());
        // A state's readers come before its writer in the queue, and must have ended.
        if lasting.clone().any(|one| one.writes && self.tenants[one.spot.buffer].at_work > 0) {
            return Ok(Admission::Wait);
        }
        if let Some(store) = self.clear(plan, core)? {
            return Ok(Admission::After(store));
        }
        for Use { spot, .. } in uses.clone() {
            while self.tenants[spot.buffer].residence.is_none() {
                let outcome = match self.find_place(plan, spot.buffer) {
                    Some(place) => self.move_in(plan, spot.buffer, place).map(Admission::After),
                    None => self.make_room(plan, queue, spot.buffer, is_idle)?,
                };
                match outcome {
                    Some(outcome) => return Ok(outcome),
                    None if self.pads[core].is_clearing => {
                        return self.admit(plan, core, queue, is_idle);
                    }
                    None => {}
                }
            }
        }
        for Use { spot, writes } in uses {
            self.begin_use(call, spot.buffer);
            let size = self.size(plan, spot.buffer);
            let tenant = &mut self.tenants[spot.buffer];
            tenant.to_come -= 1;
            (tenant.is_written, tenant.is_saved) =
                (tenant.is_written || writes, tenant.is_saved && !writes);
            self.pads[core]
                .outlook
                .iter_mut()
                .for_each(|outlook| outlook.note(spot.buffer, tenant.to_come));
            self.pads[core].awaited -= if tenant.to_come == 0 { size } else { 0 };
        }
        lasting.for_each(|one| self.begin_use(call, one.spot.buffer));
        Ok(Admission::Granted)
    }

    /// For a buffer that has a place.
    pub fn begin_use(&mut self, call: CallId, buffer: BufferId) {
        let tenant = &mut self.tenants[buffer];
        tenant.at_work += 1;
        let renamed = tenant.residence.filter(|residence| residence.id != buffer);
        self.renamings.extend(renamed.map(|residence| Renaming {
            call,
            from: buffer,
            to: residence.id,
        }));
    }

    pub fn end_use(&mut self, plan: &Plan, buffer: BufferId) {
        let tenant = &mut self.tenants[buffer];
        tenant.at_work -= 1;
        if tenant.at_work + tenant.to_come == 0 {
            if let Some(offset) = tenant.spill_offset {
                let held = &plan.buffers[buffer];
                self.pads[held.core].spills.give(offset..offset + held.bytes);
            }
            self.move_out(plan, buffer);
        }
    }

    /// Gives the plan the buffers that came back from spills.
    pub fn finish(self, plan: &mut Plan) -> Allocation {
        for original in self.originals {
            plan.buffers.push(plan.buffers[original].clone());
        }
        for Renaming { call, from, to } in self.renamings {
            let rename =
                |buffer: &mut BufferId| *buffer = if *buffer == from { to } else { *buffer };
            match &mut plan.calls[call].work {
                Work::Task(task) => {
                    plan.tasks[*task].slots.iter_mut().flatten().for_each(|s| rename(&mut s.buffer))
                }
                Work::Transfer(transfer) => {
                    transfer.carry.spots_mut().for_each(|s| rename(&mut s.buffer))
                }
            }
        }
        Allocation {
            addresses: self.addresses,
            spill_areas: self.pads.iter().map(|pad| pad.spill_area).collect(),
        }
    }

    /// With room for its shadow, until the core has had to spill.
    fn find_place(&mut self, plan: &Plan, buffer: BufferId) -> Option<Range<usize>> {
        let size = self.size(plan, buffer);
        let pad = &mut self.pads[plan.buffers[buffer].core];
        let shadow = if pad.outlook.is_none() { self.tenants[buffer].shadow as usize } else { 0 };
        [size + shadow, size]
            .into_iter()
            .find_map(|bytes| pad.arena.take(bytes).map(|at| at..at + bytes))
    }

    /// `None` if room was made at once, or if the scratchpad must be cleared.
    fn make_room(
        &mut self,
        plan: &Plan,
        queue: &Queue,
        buffer: BufferId,
        is_idle: bool,
    ) -> Result<Option<Admission>> {
        let core = plan.buffers[buffer].core;
        let call = queue.calls[queue.admitted];
        let waiting_helps =
            self.pads[core].awaited + self.size(plan, buffer) <= self.pads[core].capacity;
        if waiting_helps && !is_idle {
            return Ok(Some(Admission::Wait));
        }
        match self.needed_latest(plan, core, queue) {
            Some(victim) if self.tenants[victim].at_work == 0 => {
                Ok(self.evict(plan, victim)?.map(Admission::After))
            }
            _ if !is_idle => Ok(Some(Admission::Wait)),
            _ => {
                self.require_room(plan, core, call)?;
                self.pads[core].is_clearing = true;
                Ok(None)
            }
        }
    }

    /// Among the residents that the next call does not use.
    fn needed_latest(&mut self, plan: &Plan, core: CoreId, queue: &Queue) -> Option<BufferId> {
        let pad = &mut self.pads[core];
        let to_come = |buffer: BufferId| {
            self.tenants[buffer].residence.map_or(0, |_| self.tenants[buffer].to_come)
        };
        let outlook = pad.outlook.get_or_insert_with(|| {
            let mut outlook = Outlook::new(plan, core, &queue.calls);
            pad.residents.iter().for_each(|&buffer| outlook.note(buffer, to_come(buffer)));
            outlook
        });
        outlook.furthest(to_come).filter(|next| next.place > queue.admitted).map(|next| next.buffer)
    }

    /// Goes on emptying a scratchpad that is being cleared, as far as the next store.
    fn clear(&mut self, plan: &Plan, core: CoreId) -> Result<Option<Exchange>> {
        while self.pads[core].is_clearing {
            match self.pads[core].residents.last() {
                None => self.pads[core].is_clearing = false,
                Some(&buffer) => match self.evict(plan, buffer)? {
                    None => {}
                    store => return Ok(store),
                },
            }
        }
        Ok(None)
    }

    /// Frees the buffer's place, or else gives the store that must come first.
    fn evict(&mut self, plan: &Plan, buffer: BufferId) -> Result<Option<Exchange>> {
        let tenant = &mut self.tenants[buffer];
        let held = &plan.buffers[buffer];
        if !tenant.is_written || tenant.is_saved || held.block.is_some() {
            self.move_out(plan, buffer);
            return Ok(None);
        }
        let pad = &mut self.pads[held.core];
        let offset = tenant.spill_offset.or_else(|| pad.spills.take(held.bytes));
        let offset =
            offset.ok_or_else(|| Error::Internal("spills have used up every address".into()))?;
        (tenant.spill_offset, tenant.is_saved) = (Some(offset), true);
        pad.spill_area = pad.spill_area.max(offset + held.bytes);
        Ok(Some(Exchange { buffer, is_store: true, spill_offset: Some(offset) }))
    }

    /// Gives the load that brings its contents back, if it had any.
    fn move_in(&mut self, plan: &Plan, buffer: BufferId, place: Range<usize>) -> Option<Exchange> {
        let size = self.size(plan, buffer);
        let address = place.start as u32;
        let tenant = &mut self.tenants[buffer];
        let pad = &mut self.pads[plan.buffers[buffer].core];
        let mut id = buffer;
        if tenant.is_written {
            self.originals.push(buffer);
            id = self.addresses.push(None);
        }
        self.addresses[id] = Some(address);
        tenant.residence = Some(Residence {
            id,
            address,
            bytes: place.len() as u32,
            seat: pad.residents.len() as u32,
        });
        pad.residents.push(buffer);
        pad.awaited += size;
        pad.outlook.iter_mut().for_each(|outlook| outlook.note(buffer, tenant.to_come));
        tenant.is_written.then_some(Exchange {
            buffer,
            is_store: false,
            spill_offset: tenant.spill_offset,
        })
    }

    fn move_out(&mut self, plan: &Plan, buffer: BufferId) {
        let Some(Residence { address, bytes, seat, .. }) = self.tenants[buffer].residence.take()
        else {
            return;
        };
        let size = self.size(plan, buffer);
        let pad = &mut self.pads[plan.buffers[buffer].core];
        pad.arena.give(address as usize..(address + bytes) as usize);
        pad.awaited -= if self.tenants[buffer].to_come > 0 { size } else { 0 };
        pad.residents.swap_remove(seat as usize);
        if let Some(moved) =
            pad.residents.get(seat as usize).and_then(|&b| self.tenants[b].residence.as_mut())
        {
            moved.seat = seat;
        }
    }

    fn require_room(&self, plan: &Plan, core: CoreId, call: CallId) -> Result<()> {
        let mut buffers: Vec<BufferId> =
            plan.passing_uses_on(call, core).map(|one| one.spot.buffer).collect();
        buffers.sort_unstable();
        buffers.dedup();
        let needed: usize = buffers.into_iter().map(|buffer| self.size(plan, buffer)).sum();
        let lasting =
            self.context.target.plain_core().addressable_bytes() - self.pads[core].capacity;
        if needed <= self.pads[core].capacity {
            return Ok(());
        }
        Err(Resource::Scratchpad.lacking(format!(
            "a step of `{}` needs {needed} bytes of scratchpad, and a core has {}",
            self.context.network[plan.calls[call].layer].name,
            self.context.target.plain_core().local_bytes() - lasting as u64
        )))
    }

    fn size(&self, plan: &Plan, buffer: BufferId) -> usize {
        self.context.place_for(plan.buffers[buffer].bytes)
    }
}

fn crossbar_inputs(plan: &Plan) -> impl Iterator<Item = BufferId> {
    let multiplies: IndexVec<RoutineId, bool> =
        plan.routines.iter().map(|routine| routine.uses(Unit::Matrix)).collect();
    let tasks = plan.tasks.iter().filter(move |task| multiplies[task.routine]);
    tasks.filter_map(|task| Some(task.spot(Slot::Operand(0))?.buffer))
}
