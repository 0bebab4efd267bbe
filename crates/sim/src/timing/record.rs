//! What a run remembers: nothing when only its end matters, or enough to explain it.

use super::Ps;
use super::decode::Decoded;
use pimc_base::{Error, Result};
use serde::Serialize;

/// What a stretch of time is spent on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The scratchpad port, reading the input of an `mvmul`.
    CrossbarInput,
    /// The scratchpad port, doing anything else.
    Scratchpad,
    Crossbars,
    VectorUnit,
    Mesh,
    GlobalMemory,
    /// Scalar instructions, and the cycles between one instruction and the next.
    Issue,
    /// Between segments.
    Programming,
    ChipLink,
}

/// A time, and the step that made it no earlier.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment<Mark> {
    pub at: Ps,
    pub after: Mark,
}

impl<Mark: Copy> Moment<Mark> {
    #[inline]
    pub fn plus(self, delay: Ps) -> Self {
        Self { at: self.at + delay, ..self }
    }

    #[inline]
    pub fn max(self, other: Self) -> Self {
        if other.at > self.at { other } else { self }
    }
}

/// One op of one core's stream.
#[derive(Debug, Clone, Copy, Default)]
pub struct Site {
    pub core: u32,
    pub op: u32,
}

pub trait Recorder {
    type Mark: Copy + Default + Send;

    /// Gives the end of a step.
    fn step(
        &mut self,
        site: Site,
        cause: Cause,
        start: Moment<Self::Mark>,
        length: Ps,
    ) -> Moment<Self::Mark>;

    /// An op held its unit for this long.
    fn ran(&mut self, _: Site, _start: Ps, _end: Ps) {}

    /// A transfer stood waiting for another core.
    fn waited(&mut self, _: Site, _length: Ps) {}

    /// This instruction stood still at the point of issue, and the next one in the decoder.
    fn stalled(&mut self, _core: u32, _pc: u32) {}
}

pub struct Silent;

impl Recorder for Silent {
    type Mark = ();

    #[inline]
    fn step(&mut self, _: Site, _: Cause, start: Moment<()>, length: Ps) -> Moment<()> {
        start.plus(length)
    }
}

/// For each core, in order, the instructions that stood still in the decoder.
pub struct Stalls(pub Vec<Vec<u32>>);

impl Recorder for Stalls {
    type Mark = ();

    fn step(&mut self, _: Site, _: Cause, start: Moment<()>, length: Ps) -> Moment<()> {
        start.plus(length)
    }

    fn stalled(&mut self, core: u32, pc: u32) {
        self.0[core as usize].push(pc + 1);
    }
}

/// Every step of a single round.
pub struct Log {
    /// A mark is an index here. The first entry stands for the start of the run.
    pub steps: Vec<Step>,
    /// For each core, when each of its ops started and ended.
    pub spans: Vec<Vec<[Ps; 2]>>,
    /// For each core, the time that its transfers waited for other cores.
    pub waiting: Vec<Ps>,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub site: Site,
    pub cause: Cause,
    pub start: Ps,
    pub end: Ps,
    pub after: u32,
}

const MOST_STEPS_OF_AN_OP: usize = 4;

impl Log {
    pub fn new(decoded: &Decoded) -> Result<Self> {
        let spans: Vec<_> = decoded.cores.iter().map(|core| vec![[0; 2]; core.ops.len()]).collect();
        let most = 1 + MOST_STEPS_OF_AN_OP * spans.iter().map(Vec::len).sum::<usize>();
        let mut steps = Vec::new();
        if u32::try_from(most).is_err() || steps.try_reserve_exact(most).is_err() {
            return Err(Error::past_limit("the programs are too long to analyse in memory".into()));
        }
        steps.push(Step { site: Site::default(), cause: Cause::Issue, start: 0, end: 0, after: 0 });
        Ok(Self { steps, waiting: vec![0; spans.len()], spans })
    }
}

impl Recorder for Log {
    type Mark = u32;

    fn step(&mut self, site: Site, cause: Cause, start: Moment<u32>, length: Ps) -> Moment<u32> {
        let end = start.at + length;
        self.steps.push(Step { site, cause, start: start.at, end, after: start.after });
        Moment { at: end, after: (self.steps.len() - 1) as u32 }
    }

    fn ran(&mut self, site: Site, start: Ps, end: Ps) {
        self.spans[site.core as usize][site.op as usize] = [start, end];
    }

    fn waited(&mut self, site: Site, length: Ps) {
        self.waiting[site.core as usize] += length;
    }
}
