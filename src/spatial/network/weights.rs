//! Tells which layers have the same weights, and so can share crossbars.
//!
//! Weights are compared by value, since quantization and some exporters copy them for each use. To keep
//! that cheap, they are first hashed by their shape and their leading bytes.

use crate::graph::{Axis, Element, Linear, Shape, Weights, Window};
use crate::spatial::WeightId;
use rustc_hash::FxHashMap;

/// Leading bytes that tell most weights apart without a comparison.
const SAMPLE_BYTES: usize = 256;

/// Gives equal weights one id. Ids count from 0 in the order of first use.
#[derive(Default)]
pub struct WeightIds {
    known: FxHashMap<WeightKey, Vec<KnownWeights>>,
    count: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct WeightKey {
    /// Without its padding, which the crossbars never see.
    window: Window,
    groups: usize,
    inputs: usize,
    outputs: usize,
    element: Element,
    sample: Vec<u8>,
}

struct KnownWeights {
    weights: Weights,
    id: WeightId,
}

impl WeightIds {
    pub fn of(
        &mut self,
        linear: &Linear,
        input: Shape,
        output: Shape,
        element: Element,
    ) -> WeightId {
        let Window { y, x } = linear.window;
        let sizes = [output.c, input.c / linear.groups, y.taps, x.taps];
        let weights = linear.weights.trimmed(sizes);
        let key = WeightKey {
            window: Window { y: Axis { pad: 0, ..y }, x: Axis { pad: 0, ..x } },
            groups: linear.groups,
            inputs: input.c,
            outputs: output.c,
            element,
            sample: weights.bytes.iter().take(SAMPLE_BYTES).copied().collect(),
        };
        let alike = self.known.entry(key).or_default();
        if let Some(known) = alike.iter().find(|known| known.weights == weights) {
            return known.id;
        }
        let id = WeightId::new(self.count);
        self.count += 1;
        alike.push(KnownWeights { weights, id });
        id
    }
}
