//! Tells which layers have the same weights.

use crate::graph::{Axis, Element, Linear, Shape, Weights, Window};
use crate::spatial::WeightId;
use rustc_hash::FxHashMap;

/// Leading bytes that tell most weights apart without a comparison.
const SAMPLE_BYTES: usize = 256;

/// Weights are compared by value, since quantization and some exporters copy them for each use.
#[derive(Default)]
pub struct Identities {
    known: FxHashMap<WeightKey, Vec<Known>>,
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

struct Known {
    weights: Weights,
    id: WeightId,
}

impl Identities {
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
        let likeness = WeightKey {
            window: Window { y: Axis { pad: 0, ..y }, x: Axis { pad: 0, ..x } },
            groups: linear.groups,
            inputs: input.c,
            outputs: output.c,
            element,
            sample: weights.bytes.iter().take(SAMPLE_BYTES).copied().collect(),
        };
        let alike = self.known.entry(likeness).or_default();
        if let Some(known) = alike.iter().find(|known| known.weights == weights) {
            return known.id;
        }
        let id = WeightId::new(self.count);
        self.count += 1;
        alike.push(Known { weights, id });
        id
    }
}
