//! Every number that was fitted and not derived, each with its reason.
//!
//! Prices come from the chip (`pimc_target::Costs`). The factors here stand for what closed forms
//! cannot see, such as waiting, and steer the policies and the search. They bear on which mapping is
//! chosen, and never on whether its program is right or on what the simulator measures of it.

// The estimate of a task's time.

/// Instructions retire in order, so only this share of a full reorder buffer is at work.
pub const REORDER_BUFFER_UTILIZATION: f64 = 0.7;
/// Resources that are about equally busy get in each other's way, so a window's time is this p-norm
/// of their times, which is a little more than the largest.
pub const INTERFERENCE_NORM: i32 = 4;
/// A core both sends and receives, and the two do not overlap perfectly, so fetching an operand
/// takes this many times as long as its messages alone.
pub const EXCHANGE_OVERHEAD: f64 = 2.2;
/// Layers lie over the mesh the same way round, so most messages cross fewer columns than this,
pub const NEAR_COLUMNS: usize = 5;
/// and fewer rows than this.
pub const NEAR_ROWS: usize = 3;
/// Cores that add up partial sums wait for the slowest, for about this many short messages.
pub const BARRIER_MESSAGES: f64 = 8.0;
/// A product's tiles share their operands, so each element is sent to about this many.
pub const SENDS_TO_A_PRODUCT: f64 = 4.0;
/// A layer on its reader's lanes runs while their crossbars work, so only this share of its time shows.
pub const EXPOSED_UNDER_CROSSBARS: f64 = 0.5;
/// The share of a cache's messages that its product waits for one after another. Several cores send
/// the rows, and the first tiles start before the last have theirs.
pub const SERIAL_SHARE_OF_CACHE_MESSAGES: f64 = 0.25;

/// A cache may lie near its layer on cores that hold up to this many times their even share of the
/// state. More would lengthen their updates.
pub const MOST_SHARES_OF_STATE: usize = 2;

// The layouts that are tried.

/// Counts of shifted kernels. Each step gains less than the last, so the steps grow.
pub const SHIFTS: [usize; 6] = [1, 2, 3, 4, 6, 8];
/// Counts of copies of a slice inside its core, in steps that grow for the same reason.
pub const IN_CORE_COPIES: [usize; 7] = [1, 2, 3, 4, 6, 8, 12];
/// Shifted kernels are mostly zeros, and are worth at most this many crossbars side by side.
pub const WIDEST_SHIFTED: usize = 8;

// Tiles and waves.

/// A tile is sized so that this many tasks fit a scratchpad, which leaves room for tensors that wait.
pub const TASKS_PER_SCRATCHPAD: usize = 3;
/// The cost of fetching one position of a tile's input, where computing an output costs 1.
pub const WEIGHT_OF_HALO: f64 = 0.08;
/// With more tiles across than workers, a wave ends in the middle of a row, and its readers wait for
/// the next. That costs this power of the ratio of tiles to workers.
pub const RAGGED_WAVES: f64 = 0.25;
/// A vector layer that occupies all cores counts as this much slower, since others could use them.
pub const WEIGHT_OF_OCCUPANCY: f64 = 0.15;
/// The same, for a layer whose result is not needed until [`AMPLE_SLACK`] layers later.
pub const WEIGHT_OF_OCCUPANCY_WITH_SLACK: f64 = 8.0;
/// A result that is this many layers early has time to be made on few cores.
pub const AMPLE_SLACK: usize = 3;

/// How much work a lane needs for waves to pay. Small waves are mostly halo and handshakes.
#[derive(Clone, Copy)]
pub struct WorkPerWave {
    /// With this much, a layer takes all of a strategy's waves, and with less, fewer in proportion.
    pub for_all_waves: usize,
    /// No wave has less.
    pub least_in_a_wave: usize,
}

/// For layers on crossbars, in windows.
pub const WINDOWS: WorkPerWave = WorkPerWave { for_all_waves: 256, least_in_a_wave: 3 };
/// For layers on vector units, in elements.
pub const ELEMENTS: WorkPerWave = WorkPerWave { for_all_waves: 8192, least_in_a_wave: 256 };
/// Even a small layer takes this many waves, since its reader gains by starting early.
pub const FEWEST_WAVES: usize = 3;
/// The first layers take at least this many, so that they start while the input loads.
pub const EARLY_WAVES: usize = 3;

// Loading inputs.

/// Enough cores to keep the global-memory port busy while some of them pass their rows on.
pub const LOADERS: usize = 8;
/// A load of this size hides the cost of asking for it, and still lets its readers start early.
pub const LOAD_BYTES: usize = 1024;
/// A row is loaded whole up to this length, since whole rows are passed on in fewer messages.
pub const MOST_LOADED_ELEMENTS: usize = 4 * LOAD_BYTES;
/// Loaded tiles wait for their readers, so this many must fit a scratchpad.
pub const LOADS_PER_SCRATCHPAD: usize = 8;
/// A tensor whose elements are read more often than this, as a mask's are, keeps its loaders busy
/// long after it has arrived, and so gets more of them.
pub const FEW_READS: usize = 4;

// Spending crossbars on copies, and packing them.

/// A gain below this share of a layer's time is not worth the crossbars' energy.
pub const LEAST_GAIN: f64 = 0.01;
/// The time for which a layer holds its cores' ports counts this much on top of its own time, since
/// it holds up the other layers there, and lengthens the program.
pub const WEIGHT_OF_LOAD: f64 = 1.5;
/// The same in one stage of several, where there are few other layers to hold up.
pub const WEIGHT_OF_LOAD_IN_A_STAGE: f64 = 0.5;
/// Where free cores are rewarded, a layer that leaves nearly all to the others counts as this much quicker.
pub const REWARD_FOR_FREE_CORES: f64 = 0.5;
/// Shares of the spare crossbars to spend, tried in turn until the lanes pack well. Nearly all
/// usually do, so the first steps are small.
pub const FILLS: [f64; 10] = [1.0, 0.985, 0.96, 0.93, 0.88, 0.8, 0.7, 0.55, 0.35, 0.0];
/// A layer with this small a share of the whole time can have its lanes take turns on a core unnoticed.
pub const NEGLIGIBLE_TIME: f64 = 0.003;
/// Packing by load scatters a layer over the mesh, so it must cut the heaviest load to this share.
pub const LOAD_WORTH_SCATTERING: f64 = 0.65;

// Cutting a network into stages.

/// Lanes do not pack perfectly, so a stage gets at least this percentage of the crossbars that it needs.
pub const PACKING_PERCENT: usize = 105;
/// Cores are moved to the slow stages this many times, by when the shares have settled or swing.
pub const BALANCING_ROUNDS: usize = 6;
/// A cut may lie this many stages' work from its even place, so that it can find a narrow one.
pub const FURTHEST_CUT: f64 = 0.6;
/// A cut that lets twice the data cross is as bad as one that lies this many stages' work away.
pub const WEIGHT_OF_CROSSING: f64 = 0.3;
/// Past this many times the least data, one wide cut is as bad as another, and balance decides.
pub const WORST_CROSSING: f64 = 3.0;

// Cutting a model into segments.

/// About this many ends are tried for a segment, so that the work grows in step with the model.
pub const ENDS_OF_A_SEGMENT: usize = 48;
/// Halving a layer adds transfers that the prices see only roughly, so it must cut the interval to this.
pub const WORTH_A_HALVING: f64 = 0.92;
/// Up to this many layers may be about equally slow, so that only the last one's halving shows a gain.
pub const HALVINGS_WITHOUT_GAIN: usize = 3;

// The search.

/// With less work than this on each core, in ns, an average layer mostly waits for messages.
pub const WORK_WORTH_A_CORE: f64 = 1500.0;
/// The count of cores that follows from that can be this many times too high, so fewer are tried too.
pub const CORE_ESTIMATE_ERROR: usize = 4;
/// Copies need room, so the search starts with at least this percentage of the fewest cores.
pub const ROOM_FOR_COPIES_PERCENT: usize = 150;
/// The larger counts of cores to try. Tiles come in whole positions, so a few more cores often gain
/// nothing where twice as many do.
pub const STEPS_UP: usize = 3;
/// A chip with room for this many copies of the model has crossbars to spare.
pub const ROOMY_COPIES: usize = 8;
/// How far off a schedule's time can be, as a rule. Candidates this close go to the simulator.
pub const SCHEDULE_ERROR: f64 = 0.08;
/// A candidate's score is its time by this power of its length: a program that is a tenth longer
/// must be about a hundredth quicker.
pub const WEIGHT_OF_LENGTH: f64 = 0.1;
/// The first two strategies differ in waves and priority. If they score this close, others will too.
pub const LEVEL_SCORES: f64 = 1.1;
/// Fewer operations than this are scheduled so quickly that the search is never given up.
pub const OPERATIONS_WORTH_SAVING: u64 = 400_000;
/// Rounds of refinement end when this many in a row
pub const ROUNDS_WITHOUT_GAIN: usize = 3;
/// have not cut the score to this.
pub const WORTH_MORE_ROUNDS: f64 = 0.99;
/// The best of many mappings has the pipeline model's errors in its favour. Where no schedule checks it,
/// it must cut the score to this.
pub const GAIN_WORTH_TRUSTING: f64 = 0.87;

/// By which mappings are compared. The lower is better.
pub fn score(figure: f64, operations: f64) -> f64 {
    figure * operations.powf(WEIGHT_OF_LENGTH)
}

// The pipeline model. These were fitted to the schedules of refined mappings, on four chips.

/// A layer with more waves takes several in one step.
pub const MOST_STEPS: usize = 64;
/// The reads of about this many tasks stand for those of the whole layer.
pub const SAMPLED_TASKS: usize = 48;
/// Both ends of a message wait for this share of its flight, since a receiver often comes late.
pub const EXPOSED_FLIGHT: f64 = 0.8;
/// Instructions issue in order, so for this share of a transfer's waiting the core does nothing else.
pub const STALLING: f64 = 0.6;
/// Behind an `mvmul`, an instruction of a task holds the reorder buffer for this many even shares of its
/// time, since the buffer is seldom full,
pub const RETIRING_IN_A_TASK: f64 = 1.3;
/// and a transfer for this many, since it may come while no `mvmul` runs.
pub const RETIRING_OF_A_TRANSFER: f64 = 0.4;
/// With fewer entries than this, other work is less often beside an `mvmul`, so both shares shrink, by
/// the square root.
pub const AMPLE_REORDER_BUFFER: f64 = 16.0;
/// A step waits for this share of the work that came to its core before it.
pub const SHARE_OF_A_QUEUE: f32 = 0.15;
/// In the time of a score, this is the weight of a busy core's load, and the rest that of the latency.
pub const WEIGHT_OF_LOADS: f64 = 0.5;
/// A load is less than the latency, so the chip leaks for this many times that time.
pub const LEAKING_TIME: f64 = 1.3;
/// What the model's own work counts as, in about ns: a step, besides its cores, and proposing a move.
pub const EFFORT_OF_A_STEP: u64 = 15;
pub const EFFORT_OF_A_MOVE: u64 = 20_000;
/// At first, a refinement keeps a change that costs up to this share of an average layer.
pub const FIRST_THRESHOLD: f64 = 0.1;

// The schedule.

/// A wave waits for its cores too, so it starts this many times its own time ahead of its readers.
pub const SKEW: f64 = 1.4;
/// One copy of a state's update holds the scratchpad's port for at most so many ns. Any operation of
/// the step may have to wait that long, and shorter copies would only lengthen the program.
pub const LONGEST_UPDATE_NS: f64 = 100.0;
