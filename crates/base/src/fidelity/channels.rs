//! The error of each channel of a tensor, which one figure for the whole would hide.

use super::snr::{FEWEST_VALUES, Snr};
use serde::Serialize;
use std::fmt;

/// A channel is small if it has this share of the tensor's power, or less.
const SMALL: f64 = 1.0 / 64.0;
/// The relative error from which a channel says little about the model's.
const LOST: f64 = 0.5;

/// Channels are the second axis, or in a channel-last tensor the last, so both are measured.
#[derive(Clone, Default)]
pub struct ChannelErrors(Vec<Axis>);

#[derive(Clone)]
struct Axis {
    axis: usize,
    channels: Vec<Snr>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Channel {
    pub axis: usize,
    pub index: usize,
    /// The root mean square of the difference, as a share of the channel's own.
    pub relative_rms_error: f64,
}

impl ChannelErrors {
    /// `pair` gives the found and the exact value of each element that counts. An axis whose size
    /// differs from that in the first tensor is ignored.
    pub(super) fn add(&mut self, shape: &[usize], pair: impl Fn(usize) -> Option<(f32, f32)>) {
        if self.0.is_empty() {
            let axes = (0..shape.len()).filter(|&axis| axis == 1 || axis + 1 == shape.len());
            self.0 = axes
                .map(|axis| Axis { axis, channels: vec![Snr::default(); shape[axis]] })
                .collect();
        }
        let is_same = |own: &&mut Axis| shape.get(own.axis) == Some(&own.channels.len());
        for Axis { axis, channels } in self.0.iter_mut().filter(is_same) {
            let run: usize = shape[*axis + 1..].iter().product();
            for at in 0..shape.iter().product() {
                if let Some((found, exact)) = pair(at) {
                    channels[at / run % shape[*axis]].add(found, exact);
                }
            }
        }
    }

    /// Those that are not zero throughout, and have at least so many values.
    fn measured(&self, fewest: usize) -> impl Iterator<Item = Channel> {
        self.0.iter().flat_map(move |Axis { axis, channels }| {
            let counts =
                move |(_, own): &(usize, &Snr)| own.count() >= fewest && own.mean_square() > 0.0;
            channels.iter().enumerate().filter(counts).map(|(index, own)| Channel {
                axis: *axis,
                index,
                relative_rms_error: own.relative_rms_error(),
            })
        })
    }

    /// How many vary little beside the `whole` tensor's size, and have less than this ratio.
    pub fn swamped(&self, whole: &Snr, enough_db: f64) -> usize {
        let is_swamped = |own: &&Snr| {
            own.count() >= 2 * FEWEST_VALUES
                && own.signal() <= SMALL * whole.mean_square()
                && own.db().is_some_and(|db| db < enough_db)
        };
        self.0.iter().flat_map(|axis| &axis.channels).filter(is_swamped).count()
    }

    pub fn worst(&self) -> Option<Channel> {
        let worst = |fewest| {
            self.measured(fewest)
                .max_by(|a, b| a.relative_rms_error.total_cmp(&b.relative_rms_error))
        };
        worst(FEWEST_VALUES).or_else(|| worst(1))
    }

    /// How many are lost, along the axis of the worst.
    pub fn lost(&self) -> usize {
        let axis = self.worst().map(|worst| worst.axis);
        let is_lost =
            |channel: &Channel| Some(channel.axis) == axis && channel.relative_rms_error >= LOST;
        self.measured(FEWEST_VALUES).filter(is_lost).count()
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { axis, index, relative_rms_error } = self;
        write!(
            f,
            "index {index} of axis {axis} has an RMS error of {:.2}%",
            100.0 * relative_rms_error
        )
    }
}
