//! A routine as the interleaver sees it: a stream of priced operations for each unit, and what each
//! operation waits for.

use super::hazards::Hazards;
use crate::chip::{Phases, Time};
use crate::options::Lever;
use crate::pim::Context;
use crate::pim::kernel::{Instance, Op, Routine, Slot, Unit};
use crate::pim::plan::RoutineId;
use index_vec::IndexVec;
use rustc_hash::FxHashMap;

/// Past the last byte of any buffer.
pub const ALL: u32 = u32::MAX;

pub type Scripts = IndexVec<RoutineId, Script>;
pub type ByUnit<T> = [T; Unit::ALL.len()];

#[derive(Debug, Default)]
pub struct Script {
    pub streams: ByUnit<Stream>,
    pub prices: Vec<Phases>,
    /// About its time on a core with nothing else to do.
    pub alone: Time,
}

/// The operations of one unit, which start and end in order.
#[derive(Debug, Default)]
pub struct Stream {
    pub lines: Vec<Line>,
    /// In order. What an earlier line has waited for is not listed again.
    pub waits: Vec<Wait>,
}

#[derive(Debug, Clone, Copy)]
pub struct Line {
    pub price: u32,
    /// For an `mvmul`, counted from the lane's first.
    pub group: u32,
    /// The first byte of the result that this line or a later one writes.
    pub unwritten: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Wait {
    pub line: u32,
    pub until: Until,
}

#[derive(Debug, Clone, Copy)]
pub enum Until {
    /// This many of a unit's lines have ended.
    Ended(Unit, u32),
    /// This many of a slot's leading bytes have arrived.
    Arrived(Slot, u32),
}

struct Writer<'a> {
    context: &'a Context<'a>,
    script: Script,
    /// By the place of an operation in memory, since its steps all cost the same.
    priced: FxHashMap<*const Op, u32>,
    /// What each stream has waited for so far.
    ended: ByUnit<ByUnit<u32>>,
    arrived: ByUnit<Vec<u32>>,
    /// When each line, and each group's last, would end if the port never made them wait.
    ends: ByUnit<Vec<Time>>,
    groups_free: Vec<Time>,
}

impl Script {
    pub fn new(context: &Context, routine: &Routine) -> Self {
        let mut writer = Writer {
            context,
            script: Self::default(),
            priced: FxHashMap::default(),
            ended: ByUnit::default(),
            arrived: ByUnit::default(),
            ends: ByUnit::default(),
            groups_free: vec![],
        };
        let mut hazards = Hazards::new(routine, context.chip.cells());
        let overlaps = context.options.uses(Lever::Pipelining);
        for instance in routine.unrolled() {
            let so_far = writer.script.streams.each_ref().map(|stream| stream.lines.len() as u32);
            let needs = hazards.add(instance, so_far[instance.op.unit() as usize]);
            writer.add(instance, if overlaps { needs } else { so_far });
        }
        writer.finish()
    }
}

impl Writer<'_> {
    /// `needs` counts the lines of each unit that must have ended.
    fn add(&mut self, instance: Instance, needs: ByUnit<u32>) {
        let (unit, cells) = (instance.op.unit(), self.context.chip.cells());
        let price = self.price(instance.op);
        let group = match *instance.op {
            Op::Mvmul { group, .. } => instance.offset(group) as u32,
            _ => 0,
        };
        self.wait_for_units(unit, needs);
        for read in instance.op.reads(cells).filter(|read| !read.at.slot.is_written()) {
            self.wait_for_bytes(
                unit,
                read.at.slot,
                instance.offset(read.at) as u32 + read.used as u32,
            );
        }
        let to = instance.op.write(cells).at;
        let unwritten = if to.slot == Slot::Result { instance.offset(to) as u32 } else { ALL };
        let line = Line { price, group, unwritten };
        self.time(unit, line, needs);
        self.script.streams[unit as usize].lines.push(line);
    }

    fn price(&mut self, op: &Op) -> u32 {
        let (Context { chip, costs, network, .. }, prices) =
            (self.context, &mut self.script.prices);
        *self.priced.entry(op).or_insert_with(|| {
            prices.push(costs.phases(op.operation(chip.cells(), network.bits)));
            prices.len() as u32 - 1
        })
    }

    fn wait_for_units(&mut self, unit: Unit, needs: ByUnit<u32>) {
        // Only the crossbars have several of their operations under way at once.
        for other in Unit::ALL.into_iter().filter(|&other| other != unit || unit == Unit::Matrix) {
            let (needed, known) =
                (needs[other as usize], &mut self.ended[unit as usize][other as usize]);
            if needed > *known {
                *known = needed;
                self.wait(unit, Until::Ended(other, needed));
            }
        }
    }

    fn wait_for_bytes(&mut self, unit: Unit, slot: Slot, end: u32) {
        let known = &mut self.arrived[unit as usize];
        known.resize(known.len().max(slot.index() + 1), 0);
        if end > known[slot.index()] {
            known[slot.index()] = end;
            self.wait(unit, Until::Arrived(slot, end));
        }
    }

    fn wait(&mut self, unit: Unit, until: Until) {
        let stream = &mut self.script.streams[unit as usize];
        stream.waits.push(Wait { line: stream.lines.len() as u32, until });
    }

    fn time(&mut self, unit: Unit, line: Line, needs: ByUnit<u32>) {
        let last_of = |ends: &[Time]| ends.last().copied().unwrap_or(Time::ZERO);
        let needed =
            self.ends.iter().zip(needs).map(|(ends, count)| last_of(&ends[..count as usize]));
        let (before, group) = (last_of(&self.ends[unit as usize]), line.group as usize);
        self.groups_free.resize(self.groups_free.len().max(group + 1), Time::ZERO);
        let free = if unit == Unit::Matrix { self.groups_free[group] } else { before };
        let duration =
            self.script.prices[line.price as usize].total() + self.context.costs.turnaround();
        let end = before.max(needed.fold(free, Time::max) + duration);
        if unit == Unit::Matrix {
            self.groups_free[group] = end;
        }
        self.ends[unit as usize].push(end);
    }

    fn finish(self) -> Script {
        let Self { mut script, context, ends, .. } = self;
        let (mut port, mut total, mut longest) = (Time::ZERO, Time::ZERO, Time::ZERO);
        for stream in &mut script.streams {
            let mut unwritten = ALL;
            for line in stream.lines.iter_mut().rev() {
                unwritten = unwritten.min(line.unwritten);
                line.unwritten = unwritten;
                let phases = script.prices[line.price as usize];
                (port, total, longest) =
                    (port + phases.port(), total + phases.total(), longest.max(phases.compute));
            }
        }
        let in_flight = Time::from_ns(total.ns() / context.chip.rob_size() as f64);
        let chains = ends.iter().filter_map(|ends| ends.last().copied());
        Script { alone: chains.fold((port + longest).max(in_flight), Time::max), ..script }
    }
}
