//! Masks of attention scores, as the host makes them from lengths and positions.

use super::{Expansion, NamedTensor};
use pimc_base::Result;
use pimc_base::tensor::DataType;

/// Conditions that a key must all meet, as boolean tensors that broadcast over the scores.
#[derive(Default)]
pub(super) struct Visibility(Option<String>);

impl Visibility {
    pub fn require(&mut self, e: &mut Expansion, condition: String) {
        self.0 = Some(match self.0.take() {
            Some(earlier) => e.op("And", &[&earlier, &condition]),
            None => condition,
        });
    }

    pub fn require_less(&mut self, e: &mut Expansion, left: &str, right: &str) {
        let condition = e.op("Less", &[left, right]);
        self.require(e, condition);
    }

    /// `left ≤ right + slack`.
    pub fn require_at_most(&mut self, e: &mut Expansion, left: &str, right: &str, slack: usize) {
        let beyond = e.int(slack + 1);
        let bound = e.op("Add", &[right, &beyond]);
        self.require_less(e, left, &bound);
    }

    /// What to add to the scores: 0 where a key is visible, and `fill` elsewhere.
    pub fn bias(self, e: &mut Expansion, fill: f32) -> String {
        let open = e.float(0.0);
        let Some(is_visible) = self.0 else { return open };
        let closed = e.float(fill);
        e.op("Where", &[&is_visible, &open, &closed])
    }
}

/// A list with an integer for each sample, as `[batch, 1, 1, 1]`.
pub(super) fn by_sample(e: &mut Expansion, list: &str, batch: usize) -> String {
    let wide = e.cast(list, DataType::I64);
    e.reshape(&wide, &[batch, 1, 1, 1])
}

/// The keys that the mask of ONNX Runtime's Attention or MultiHeadAttention leaves open.
pub(super) fn padding(
    e: &mut Expansion,
    mask: &NamedTensor,
    [batch, queries, keys]: [usize; 3],
) -> Result<Visibility> {
    let mut visible = Visibility::default();
    let rows = match *mask.shape {
        // The ends of the samples, which the starts or the offsets of packed rows may follow.
        [count] if [batch, 2 * batch, 3 * batch + 2].contains(&count) => {
            let places = e.iota(&[keys]);
            let ends = e.slice(mask, 0, 0..batch);
            let ends = by_sample(e, &ends, batch);
            visible.require_less(e, &places, &ends);
            if count == 2 * batch {
                let starts = e.slice(mask, 0, batch..count);
                let starts = by_sample(e, &starts, batch);
                visible.require_at_most(e, &starts, &places, 0);
            }
            return Ok(visible);
        }
        _ if mask.shape == [batch, keys] => 1,
        _ if mask.shape == [batch, queries, keys] => queries,
        [_, _, _, _] => return Err(e.operator.breaks(super::attention::PLAIN_MASK)),
        _ => {
            let forms = format!(
                "a length for each sample, {:?} or {:?}",
                [batch, keys],
                [batch, queries, keys]
            );
            return Err(mask.wrong_shape(&forms));
        }
    };
    let zero = e.int(0);
    let marks = e.cast(mask, DataType::I64);
    let marks = e.reshape(&marks, &[batch, 1, rows, keys]);
    visible.require_less(e, &zero, &marks);
    Ok(visible)
}
