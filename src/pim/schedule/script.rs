//! A routine as the interleaver sees it: a stream of priced operations for each unit, and what each
//! operation waits for.

use super::hazards::Hazards;
use crate::options::Lever;
use crate::pim::Context;
use crate::pim::kernel::{Instance, Op, Routine, Slot, Unit};
use crate::pim::plan::RoutineId;
use index_vec::IndexVec;
use pimc_target::Phases;
use rustc_hash::FxHashMap;

/// Past the last byte of any buffer.
pub const ALL: u32 = u32::MAX;

pub type Scripts = IndexVec<RoutineId, Script>;
pub type ByUnit<T> = [T; Unit::ALL.len()];

#[derive(Debug, Default)]
pub struct Script {
    pub streams: ByUnit<Stream>,
    pub prices: Vec<Phases>,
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
}

impl Script {
    pub fn new(context: &Context, routine: &Routine) -> Self {
        let mut writer = Writer {
            context,
            script: Self::default(),
            priced: FxHashMap::default(),
            ended: ByUnit::default(),
            arrived: ByUnit::default(),
        };
        let mut hazards = Hazards::new(routine, context.target.plain_core().cells());
        let overlaps = context.options.uses(Lever::Pipelining);
        for instance in routine.unrolled() {
            let so_far = writer.script.streams.each_ref().map(|stream| stream.lines.len() as u32);
            let needs = hazards.add(instance, so_far[instance.op.unit() as usize]);
            writer.add(instance, if overlaps { needs } else { in_turn(instance, so_far, needs) });
        }
        writer.finish()
    }
}

/// Without pipelining an operation follows all before it, but independent `mvmul`s still overlap.
fn in_turn(instance: Instance, mut so_far: ByUnit<u32>, needs: ByUnit<u32>) -> ByUnit<u32> {
    if instance.op.unit() == Unit::Matrix {
        so_far[Unit::Matrix as usize] = needs[Unit::Matrix as usize];
    }
    so_far
}

impl Writer<'_> {
    /// `needs` counts the lines of each unit that must have ended.
    fn add(&mut self, instance: Instance, needs: ByUnit<u32>) {
        let unit = instance.op.unit();
        let cells = self.context.target.plain_core().cells();
        let price = self.price(instance.op);
        let group = match *instance.op {
            Op::Mvmul { group, .. } => instance.offset(group) as u32,
            _ => 0,
        };
        self.wait_for_units(unit, needs);
        // Bytes that arrived later in what an `mvmul` claims would hold up the core until it ended.
        for read in instance.op.reads(cells).filter(|read| !read.at.slot.is_written()) {
            self.wait_for_bytes(
                unit,
                read.at.slot,
                instance.offset(read.at) as u32 + read.claimed as u32,
            );
        }
        let to = instance.op.write(cells).at;
        let unwritten = if to.slot == Slot::Result { instance.offset(to) as u32 } else { ALL };
        self.script.streams[unit as usize].lines.push(Line { price, group, unwritten });
    }

    fn price(&mut self, op: &Op) -> u32 {
        let Context { target, costs, .. } = self.context;
        let prices = &mut self.script.prices;
        *self.priced.entry(op).or_insert_with(|| {
            prices.push(costs.phases(op.operation(target.plain_core().cells())));
            prices.len() as u32 - 1
        })
    }

    fn wait_for_units(&mut self, unit: Unit, needs: ByUnit<u32>) {
        // Only the crossbars have several of their operations under way at once.
        for other in Unit::ALL.into_iter().filter(|&other| other != unit || unit == Unit::Matrix) {
            let needed = needs[other as usize];
            let known = &mut self.ended[unit as usize][other as usize];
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

    fn finish(mut self) -> Script {
        for stream in &mut self.script.streams {
            let mut unwritten = ALL;
            for line in stream.lines.iter_mut().rev() {
                unwritten = unwritten.min(line.unwritten);
                line.unwritten = unwritten;
            }
        }
        self.script
    }
}
