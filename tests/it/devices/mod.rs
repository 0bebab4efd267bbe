//! Crossbars as they really multiply, measured on one layer and on the digits.

mod chips;
mod encodings;
mod faults;
mod pcm;

use crate::support::assembly::{Assembly, X, Y, program};
use serde_json::Value;

const ROWS: usize = 128;
const COLS: usize = 64;

/// Two copies of one layer, each on its own core, that both read `x`.
fn layer_of(weights: &[i8]) -> Assembly {
    let bytes = 4 * COLS as i32;
    let copy = |index: i32| {
        program().ld(0, X, ROWS as i32).setbw(8, 32).mvmul(256, 0, 0).st(
            Y + index * bytes,
            256,
            bytes,
        )
    };
    Assembly::int8((ROWS, 8), (2 * COLS, 32), &[copy(0), copy(1)]).with_matrix(ROWS, weights)
}

fn layer() -> Assembly {
    layer_of(&weights())
}

fn weights() -> Vec<i8> {
    (0..ROWS * COLS).map(|at| (at * 37 + at / 61) as i8).collect()
}

fn input() -> Vec<f32> {
    (0..ROWS).map(|row| f32::from((128 + row * 101) as i8)).collect()
}

fn outputs(x: &[f32], device: Value, flags: &[&str]) -> Vec<f32> {
    let (sandbox, outcome) = layer().run_with(x, Some(&device), flags);
    outcome.ok();
    sandbox.array("y.npz", "y").1
}
