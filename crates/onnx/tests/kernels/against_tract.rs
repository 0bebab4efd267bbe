//! Our interpreter gives the types, shapes and values that tract gives.

use crate::case::{self, Case};
use pimc_base::tensor::DataType;
use pimc_onnx::{NodeExt, Stored};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use tract_onnx::pb::ValueInfoProto;
use tract_onnx::prelude::*;

/// Of a value, or of 1 if that is larger. tract computes in `f32`, and we in `f64`.
const TOLERANCE: f64 = 1e-5;

#[test]
fn listed_cases_agree() {
    assert_all_agree((0..2).flat_map(case::listed).filter(|case| case.is_for_tract));
}

#[test]
fn random_attributes_agree() {
    let mut random = Pcg32::seed_from_u64(1);
    let forms = [convolution, pool, reduction, slice, pad, transpose, broadcast];
    let cases = forms.iter().cycle().take(30 * forms.len());
    assert_all_agree(cases.map(|form| Case::parse(&form(&mut random), &mut random)));
}

fn assert_all_agree(cases: impl Iterator<Item = Case>) {
    let failures =
        cases.filter_map(|case| Some(format!("{}: {:#}", case.line, compare(&case).err()?)));
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn compare(case: &Case) -> TractResult<()> {
    let ours = case.run()?;
    let theirs = catch_unwind(AssertUnwindSafe(|| run_tract(case)));
    let theirs = theirs.unwrap_or_else(|_| anyhow::bail!("tract panicked"))?;
    anyhow::ensure!(ours.len() == theirs.len(), "{} outputs, not {}", ours.len(), theirs.len());
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let ours = ours.tensor()?;
        anyhow::ensure!(
            is_same_type(ours.kind, theirs.datum_type()),
            "{:?}, not {theirs:?}",
            ours.kind
        );
        anyhow::ensure!(ours.shape == theirs.shape(), "shape {:?}, not {theirs:?}", ours.shape);
        let expected = theirs.cast_to::<f64>()?;
        let expected = expected.to_plain_array_view::<f64>()?;
        for (offset, (our, &their)) in ours.reals().zip(&expected).enumerate() {
            let is_close =
                their.is_finite() && (our - their).abs() <= TOLERANCE * their.abs().max(1.0);
            let agrees = is_close || our == their || (our.is_nan() && their.is_nan());
            anyhow::ensure!(agrees, "element {offset} is {our}, not {their}");
        }
    }
    Ok(())
}

fn is_same_type(ours: DataType, theirs: DatumType) -> bool {
    match theirs {
        // tract has a symbolic type for sizes.
        DatumType::TDim => ours == DataType::I64,
        _ => format!("{ours:?}") == format!("{:?}", theirs.unquantized()),
    }
}

fn run_tract(case: &Case) -> TractResult<TVec<TValue>> {
    static TRACT: LazyLock<tract_onnx::Onnx> = LazyLock::new(tract_onnx::onnx);
    let node = case.connected_node();
    let values = case.inputs.iter().flatten().map(|item| item.clone().tensor().unwrap());
    let constants: Vec<(&str, Stored)> = node.reads().zip(values).collect();
    let output = |name: &str| ValueInfoProto { name: name.into(), ..Default::default() };
    let outputs = node.writes().map(output).collect();
    let nodes = std::slice::from_ref(&node);
    let file = pimc_onnx::encode(case.opset, nodes, &constants, Vec::new(), outputs);
    TRACT.model_for_read(&mut &*file)?.into_typed()?.into_runnable()?.run(tvec![])
}

fn list(random: &mut Pcg32, count: usize, range: std::ops::RangeInclusive<i64>) -> Vec<i64> {
    (0..count).map(|_| random.random_range(range.clone())).collect()
}

fn joined(numbers: &[i64], separator: &str) -> String {
    Vec::from_iter(numbers.iter().map(i64::to_string)).join(separator)
}

/// A list in the form of a line.
fn text(numbers: &[i64]) -> String {
    format!("[{}]", joined(numbers, ","))
}

/// Some of the axes of a tensor of rank 3, in any order and counted from either end.
fn some_axes(random: &mut Pcg32) -> Vec<i64> {
    let mut axes = Vec::from_iter((0..3).map(|axis| axis - 3 * random.random_range(0..2)));
    axes.shuffle(random);
    axes.truncate(random.random_range(1..=3));
    axes
}

/// The strides and the padding of a window of at least 2 taps on each of `rank` axes.
fn window(random: &mut Pcg32, rank: usize) -> String {
    let padding = match ["SAME_UPPER", "SAME_LOWER", "VALID"].get(random.random_range(0..7)) {
        Some(mode) => format!("auto_pad={mode}"),
        None => {
            let pads = text(&list(random, 2 * rank, 0..=1));
            format!("pads={pads} dilations={}", text(&list(random, rank, 1..=2)))
        }
    };
    format!("{padding} strides={}", text(&list(random, rank, 1..=2)))
}

fn convolution(random: &mut Pcg32) -> String {
    let rank = random.random_range(1..=2);
    let groups = random.random_range(1..=2);
    let image = joined(&list(random, rank, 5..=6), "x");
    let kernel = joined(&list(random, rank, 2..=3), "x");
    let window = window(random, rank);
    format!("Conv f1x2x{image} f4x{}x{kernel} f4 group={groups} {window}", 2 / groups)
}

fn pool(random: &mut Pcg32) -> String {
    let rank = random.random_range(1..=3);
    let operator = ["MaxPool", "AveragePool", "AveragePool count_include_pad=1"].choose(random);
    let image = joined(&list(random, rank, 5..=6), "x");
    let kernel = text(&list(random, rank, 2..=3));
    let window = window(random, rank);
    format!("{} f1x2x{image} kernel_shape={kernel} {window} opset=19", operator.unwrap())
}

fn reduction(random: &mut Pcg32) -> String {
    let names = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"];
    let name = names.choose(random).unwrap();
    let axes = text(&some_axes(random));
    format!("Reduce{name} f2x3x4 i{axes} keepdims={}", random.random_range(0..2))
}

fn slice(random: &mut Pcg32) -> String {
    let axes = some_axes(random);
    let starts = text(&list(random, axes.len(), -5..=-3));
    let ends = text(&list(random, axes.len(), 3..=7));
    let steps = text(&list(random, axes.len(), 1..=3));
    format!("Slice f5x5x5 i{starts} i{ends} i{} i{steps}", text(&axes))
}

fn pad(random: &mut Pcg32) -> String {
    // Given a fill value, tract pads with it in any mode.
    let form = ["f mode=constant", "mode=edge", "mode=reflect"].choose(random).unwrap();
    format!("Pad f3x4 i{} {form}", text(&list(random, 4, 0..=2)))
}

fn transpose(random: &mut Pcg32) -> String {
    let mut order = [0, 1, 2, 3];
    order.shuffle(random);
    format!("Transpose f{} perm={}", joined(&list(random, 4, 1..=3), "x"), text(&order))
}

fn broadcast(random: &mut Pcg32) -> String {
    let operator =
        ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Pow"].choose(random).unwrap();
    let mut operand = || {
        let shape = [2, 3, 4].map(|size| if random.random() { size } else { 1 });
        joined(&shape[random.random_range(0..=3)..], "x")
    };
    format!("{operator} p{} p{}", operand(), operand())
}
