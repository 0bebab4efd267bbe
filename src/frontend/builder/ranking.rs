//! Ranks the elements of each row, with no branch and no sort.
//!
//! An element's *rank* is the count of those that beat it, so every pair of a row is compared at
//! once. That is quadratic in the row's length, which suits the few scores of a router, but its
//! depth does not grow with the count of elements that are picked.

use super::{Builder, Reduction, Value};
use crate::graph::{Code, recipes};
use pimc_base::Result;

/// Which of two equal elements comes first.
#[derive(Clone, Copy, PartialEq)]
pub enum Ties {
    First,
    Last,
}

impl Builder {
    /// For `[rows, n]` scores, the `[rows, count, n]` mask that has a 1 where an element is the
    /// largest of its row, the second largest, and so on.
    pub fn largest(&mut self, scores: &Value, count: usize, ties: Ties) -> Result<Value> {
        let (rows, length) = (scores.shape()[0], scores.shape()[1]);
        let own = scores.reshape(vec![rows, 1, length])?;
        let rival = scores.reshape(vec![rows, length, 1])?;
        let wins_tie = |pair: usize| match (pair / length).cmp(&(pair % length)) {
            // No element beats itself, however its two copies were rounded.
            std::cmp::Ordering::Equal => -1.0,
            order => f64::from(order.is_lt() == (ties == Ties::First)),
        };
        let wins_tie = Value::floats(vec![length, length], (0..length * length).map(wins_tie));
        let beats = self.map([&own, &rival, &wins_tie], |code, [own, rival, wins_tie]| {
            let lead = code.sub(rival, own);
            let sign = recipes::sign(code, &lead);
            let score = code.add(sign, wins_tie);
            code.unit_clamp(score)
        })?;
        let rank = self.reduce(&beats, &[1], Reduction::Sum)?;
        let wanted = Value::along(1, 3, (0..count).map(|rank| rank as f64).collect());
        self.map([&rank, &wanted], |code, [rank, wanted]| {
            let miss = code.sub(rank, wanted);
            let miss = code.abs(&miss);
            let hit = code.sub(1.0, miss);
            recipes::is_one_or_more(code, &hit)
        })
    }

    /// The element along `axis` at which `mask` has its only 1. The axis stays, with size 1.
    pub fn picked(&mut self, mask: &Value, values: &Value, axis: usize) -> Result<Value> {
        if self.keeps_functions {
            let kept = self.product(mask, values)?;
            return self.reduce(&kept, &[axis], Reduction::Sum);
        }
        // A maximum changes no bit, so the result can be compared with the values.
        let kept = self.map([mask, values], |code, [mask, values]| {
            let bias = recipes::mask_bias(code, mask);
            code.checked_add(values, &bias, recipes::MASKING)
        })?;
        self.reduce(&kept, &[axis], Reduction::Max)
    }

    /// `value` with the largest floats in place of the infinities, unless it will be integers.
    pub fn without_infinities(&mut self, value: &Value) -> Result<Value> {
        if self.keeps_functions { Ok(value.clone()) } else { self.unary(value, Code::finite) }
    }
}
