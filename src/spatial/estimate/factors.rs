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
/// Fetching a position of a tile's input, against computing one of its outputs.
pub const WEIGHT_OF_HALO: f64 = 0.08;
/// More tiles across than workers make waves that straddle rows, which their readers wait for. It
/// costs this power of their ratio.
pub const RAGGED_WAVES: f64 = 0.25;
/// A gain below this share of a layer's time is not worth the crossbars' energy.
pub const LEAST_GAIN: f64 = 0.01;
