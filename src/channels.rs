//! The error of each channel of a tensor, which one figure for the whole would hide.

use crate::tensor::Array;
use serde::Serialize;
use std::fmt;

/// With fewer values than this, a channel may be near zero by chance.
const FEWEST_VALUES: usize = 4;
/// The relative error from which a channel says little about the model's.
const LOST: f64 = 0.5;

/// Channels are the second axis, or in a channel-last tensor the last, so both are measured.
#[derive(Clone, Default)]
pub struct ChannelErrors(Vec<Axis>);

#[derive(Clone)]
struct Axis {
    axis: usize,
    channels: Vec<Sums>,
}

#[derive(Clone, Default)]
struct Sums {
    count: usize,
    error_squares: f64,
    expected_squares: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Channel {
    pub axis: usize,
    pub index: usize,
    /// The root mean square of the difference, as a share of the channel's own.
    pub relative_rms_error: f64,
}

impl ChannelErrors {
    /// The two have one shape. One that differs from the first that was added is ignored.
    pub fn add(&mut self, found: &Array, expected: &Array) {
        let shape = &expected.shape;
        if self.0.is_empty() {
            let axes = (0..shape.len()).filter(|&axis| axis == 1 || axis + 1 == shape.len());
            self.0 = axes
                .map(|axis| Axis { axis, channels: vec![Sums::default(); shape[axis]] })
                .collect();
        }
        let (found, expected) = (found.to_f32(), expected.to_f32());
        for Axis { axis, channels } in
            self.0.iter_mut().filter(|a| shape.get(a.axis) == Some(&a.channels.len()))
        {
            let run: usize = shape[*axis + 1..].iter().product();
            for (at, (&found, &expected)) in found.iter().zip(&*expected).enumerate() {
                if expected.is_finite() {
                    let sums = &mut channels[at / run % shape[*axis]];
                    sums.count += 1;
                    sums.error_squares += (f64::from(found) - f64::from(expected)).powi(2);
                    sums.expected_squares += f64::from(expected).powi(2);
                }
            }
        }
    }

    /// Those that are not zero throughout, and have at least so many values.
    fn measured(&self, fewest: usize) -> impl Iterator<Item = Channel> {
        self.0.iter().flat_map(move |Axis { axis, channels }| {
            let counts = move |(_, sums): &(usize, &Sums)| {
                sums.count >= fewest && sums.expected_squares > 0.0
            };
            channels.iter().enumerate().filter(counts).map(|(index, sums)| Channel {
                axis: *axis,
                index,
                relative_rms_error: (sums.error_squares / sums.expected_squares).sqrt(),
            })
        })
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
