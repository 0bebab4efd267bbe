//! No node makes a kernel panic, however its inputs and attributes are damaged.

use crate::case::{self, Case};
use pimc_base::Error;
use pimc_base::tensor::DataType;
use pimc_onnx::interpreter::Item;
use pimc_onnx::{AttributeProto, Stored};
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

const TRIES_PER_CASE: usize = 300;
/// A value that is large but within the limits would only make the test slow.
const INTEGERS: [i64; 10] = [i64::MIN, -3, -2, -1, 0, 1, 2, 3, 7, i64::MAX];
const FLOATS: [f64; 8] = [f64::NAN, f64::NEG_INFINITY, -1.0, 0.0, 0.5, 3.0, 1e30, f64::INFINITY];

#[test]
fn damaged_nodes_never_give_an_internal_error() {
    let mut random = Pcg32::seed_from_u64(2);
    let mut failures = Vec::new();
    for valid in case::listed(0) {
        valid.run().unwrap_or_else(|error| panic!("{}: {error}", valid.line));
        for _ in 0..TRIES_PER_CASE {
            let mut case = valid.clone();
            for _ in 0..random.random_range(1..=3) {
                damage(&mut case, &mut random);
            }
            if let Err(Error::Internal(cause)) = case.run() {
                failures.push(format!("{cause}\n    {case:?}"));
                break;
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn errors_name_the_cause() {
    for (line, cause) in [
        ("LSTM f2x1x3 f1x8x4 f1x8x2", "its W has the shape [1, 8, 4], and must have [1, 8, 3]"),
        (
            "RotaryEmbedding f1x1x1x4 f3x2 f3x2 i1x1[3]",
            "position 3 is outside its tables of 3 positions",
        ),
        ("NegativeLogLikelihoodLoss f1x3 i[2] f2", "its weight has 2 values, and must have 3"),
        (
            "NhwcConv f2x2 f2x2 domain=com.microsoft",
            "its input has the shape [2, 2], and must have 4 axes",
        ),
    ] {
        let outcome = Case::parse(line, &mut Pcg32::seed_from_u64(0)).run();
        assert!(matches!(&outcome, Err(Error::Invalid(text)) if text == cause), "{outcome:?}");
    }
}

fn damage(case: &mut Case, random: &mut Pcg32) {
    match random.random_range(0..16) {
        0 => case.opset = *[7, 11, 13, 18, 23, 29].choose(random).unwrap(),
        1 => case.node.output = (0..random.random_range(0..5)).map(|n| format!("y{n}")).collect(),
        2 => case.inputs.push(case.inputs.choose(random).cloned().flatten()),
        3 => case.inputs.choose_mut(random).into_iter().for_each(|input| *input = None),
        4 => case.node.attribute.retain(|_| random.random()),
        5..9 => {
            if let Some(attribute) = case.node.attribute.choose_mut(random) {
                damage_attribute(attribute, random);
            }
        }
        _ => match case.inputs.choose_mut(random) {
            Some(Some(Item::Tensor(tensor))) => damage_tensor(tensor, random),
            Some(Some(Item::Sequence(list))) => {
                damage_tensor(list.choose_mut(random).unwrap(), random)
            }
            _ => {}
        },
    }
}

/// A kernel reads only the field of the type that it expects, so all are changed.
fn damage_attribute(attribute: &mut AttributeProto, random: &mut Pcg32) {
    attribute.i = *INTEGERS.choose(random).unwrap();
    attribute.f = *FLOATS.choose(random).unwrap() as f32;
    damage_list(&mut attribute.ints, attribute.i, random);
    damage_list(&mut attribute.floats, attribute.f, random);
    damage_list(&mut attribute.strings, "Affine".into(), random);
    damage_list(&mut attribute.s, b'i', random);
}

/// Inserts `value`, removes an entry, or does both.
fn damage_list<T>(list: &mut Vec<T>, value: T, random: &mut Pcg32) {
    let index = random.random_range(0..list.len().max(1));
    let choice = random.random_range(0..4);
    if choice != 0 && !list.is_empty() {
        list.remove(index);
    }
    if choice != 1 {
        list.insert(index, value);
    }
}

fn damage_tensor(tensor: &mut Stored, random: &mut Pcg32) {
    let mut kind = tensor.kind;
    let mut shape = tensor.shape.clone();
    let mut values = Vec::from_iter(tensor.reals());
    match random.random_range(0..8) {
        0 => {
            kind = *[DataType::F32, DataType::I64, DataType::U8, DataType::Bool]
                .choose(random)
                .unwrap()
        }
        1 => shape.clear(),
        2 | 3 => {
            let integer = *INTEGERS.choose(random).unwrap() as f64;
            let value = if kind.is_float() { *FLOATS.choose(random).unwrap() } else { integer };
            values.choose_mut(random).into_iter().for_each(|old| *old = value);
        }
        _ => damage_list(&mut shape, random.random_range(0..4), random),
    }
    values.resize(shape.iter().product(), 1.0);
    *tensor = Stored::from_reals(kind, shape, values);
}
