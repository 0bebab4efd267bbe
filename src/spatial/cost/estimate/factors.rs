//! The fitted factors of the estimate, each with its reason.

/// Instructions retire in order, so only this share of a full reorder buffer is at work.
pub const WINDOW_AT_WORK: f64 = 0.7;
/// Limits that are close interfere, so a window takes this norm of them, not the largest.
pub const INTERFERENCE_NORM: i32 = 4;
/// A core both sends and receives, and the two do not overlap perfectly.
pub const EXCHANGE: f64 = 2.2;
/// Layers lie over the mesh the same way round, so most messages stay within this neighbourhood.
pub const NEAR_COLUMNS: usize = 5;
pub const NEAR_ROWS: usize = 3;
/// The cores of a sum wait for the slowest, for about this many short messages.
pub const MESSAGES_OF_A_MEETING: f64 = 8.0;
/// How much a vector layer minds occupying cores that other layers could use.
pub const WEIGHT_OF_OCCUPANCY: f64 = 0.15;
/// The same, for a layer whose result is not needed until `AMPLE_SLACK` layers later.
pub const WEIGHT_OF_OCCUPANCY_WITH_SLACK: f64 = 8.0;
pub const AMPLE_SLACK: usize = 3;
/// A product's tiles share their operands, so about this many are sent each element.
pub const DELIVERIES_TO_A_PRODUCT: f64 = 4.0;
/// A layer on its reader's lanes runs while their crossbars work, so only this share of its time shows.
pub const EXPOSED_UNDER_CROSSBARS: f64 = 0.5;
/// Fetching a position of a tile's input, against computing one of its outputs.
pub const WEIGHT_OF_HALO: f64 = 0.08;
/// More tiles across than workers make waves that straddle rows, which their readers wait for. It
/// costs this power of their ratio.
pub const RAGGED_WAVES: f64 = 0.25;
/// A gain below this share of a layer's time is not worth the crossbars' energy.
pub const LEAST_GAIN: f64 = 0.01;

/// What a layer loads its cores with holds up the other layers there, and lengthens the program.
pub const WEIGHT_OF_LOAD: f64 = 1.5;

/// In one stage of several, there are few other layers to hold up.
pub const WEIGHT_OF_LOAD_IN_A_STAGE: f64 = 0.5;

/// The work of one lane from which a layer takes all of a strategy's waves, and the least that is
/// worth a wave.
#[derive(Clone, Copy)]
pub struct Grain {
    pub for_all_waves: usize,
    pub least_in_a_wave: usize,
}

pub const WINDOWS: Grain = Grain { for_all_waves: 256, least_in_a_wave: 3 };
pub const ELEMENTS: Grain = Grain { for_all_waves: 8192, least_in_a_wave: 256 };

/// The reader of a small layer gains by starting early too.
pub const FEWEST_WAVES: usize = 3;

/// A layer this small a share of the whole can have its lanes take turns on a core unnoticed.
pub const NEGLIGIBLE_TIME: f64 = 0.003;

/// Packing by load scatters a layer over the mesh, so it must cut the heaviest load to this share.
pub const LOAD_WORTH_SCATTERING: f64 = 0.65;

/// The part of a cache's messages that its product waits for one after another. Several cores send
/// the rows, and the first tiles start before the last have theirs.
pub const SENT_IN_TURN: f64 = 0.25;
