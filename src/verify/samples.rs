//! Random samples, for a comparison that is given none.

use super::OVERLAPPING_SAMPLES;
use super::generation::most_random_steps;
use crate::frontend::Model;
use crate::graph::Quantization;
use pimc_base::tensor::{Array, ArrayData, Arrays, DataType};
use pimc_bundle::Numerics;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

const FEWEST_STEPS: usize = 4;
const SHORT_CACHE: usize = 16;

/// With state, enough for every entry of a short cache to enter it and leave it. The first step
/// starts from a random state, so a few show as much of a long one.
fn sample_count(model: &Model) -> usize {
    let lengths =
        model.state.iter().filter_map(|pair| Some(model.inputs[&pair.input][pair.grows?.axis]));
    match lengths.filter(|&length| length <= SHORT_CACHE).max() {
        _ if model.state.is_empty() => OVERLAPPING_SAMPLES,
        length => FEWEST_STEPS.max(length.unwrap_or(0) + 2).min(most_random_steps(model)),
    }
}

/// Floats are standard normal. Integers are 0 or 1, which suits token numbers and masks alike.
/// An input that the chip quantizes is spread over its whole range instead.
pub fn random_samples(model: &Model, seed: u64) -> Vec<Arrays> {
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
    let mut draw = |(name, shape): (&String, &Vec<usize>)| {
        let elements = 0..shape.iter().product::<usize>();
        let array = match model.input_types().get(name) {
            _ if let Some(quantization) = input_quantization(model, name) => Array::floats(
                shape.clone(),
                elements
                    .map(|_| quantization.dequantize(integer(&mut random, quantization)))
                    .collect(),
            ),
            Some(element) if !element.is_float() => Array::integers(
                shape.clone(),
                elements.map(|_| random.random_range(0..2)).collect(),
            ),
            _ => Array::floats(
                shape.clone(),
                elements.map(|_| random.sample(StandardNormal)).collect(),
            ),
        };
        (name.clone(), array)
    };
    let drawn = (0..sample_count(model)).map(|_| model.inputs.iter().map(&mut draw).collect());
    drawn.map(|sample| with_filled_bags(model, sample)).collect()
}

/// Offsets of 0 and 1 leave bags of embeddings empty, with no finite mean or maximum. Then
/// integer inputs count up along their last axis, wherever that leaves fewer such values.
fn with_filled_bags(model: &Model, mut sample: Arrays) -> Arrays {
    let may_pool =
        |op: &String| matches!(&**op, "Div" | "If" | "Loop" | "ReduceMax" | "ReduceMean");
    if !model.host_before.iter().flat_map(|part| &part.operators).any(may_pool) {
        return sample;
    }
    let flaws = |sample: &Arrays| {
        let count = |array: &Array| array.to_f32().iter().filter(|x| !x.is_finite()).count();
        model.prepared(sample).map_or(usize::MAX, |known| known.values().map(count).sum())
    };
    let mut fewest = flaws(&sample);
    for (name, shape) in
        model.inputs.iter().filter(|(name, _)| !model.input_types()[*name].is_float())
    {
        if fewest == 0 {
            break;
        }
        let counting =
            (0..shape.iter().product()).map(|at: usize| (at % shape.last().unwrap_or(&1)) as i64);
        let mut candidate = sample.clone();
        candidate.insert(name.clone(), Array::integers(shape.clone(), counting.collect()));
        let found = flaws(&candidate);
        if found < fewest {
            (sample, fewest) = (candidate, found);
        }
    }
    sample
}

fn integer(random: &mut impl RngExt, quantization: Quantization) -> i32 {
    match quantization.bits {
        8 => random.random::<i8>().into(),
        16 => random.random::<i16>().into(),
        // Such a port has room to spare, and the ends of its range would only saturate.
        _ => random.random::<i32>() >> random.random_range(1..24),
    }
}

fn input_quantization(model: &Model, name: &str) -> Option<Quantization> {
    let unsigned = Quantization { scale: 1.0, zero_point: i8::MIN.into(), bits: 8 };
    match model.input_types().get(name) {
        _ if model.numerics != Numerics::Int8 => None,
        Some(DataType::U8) => Some(unsigned),
        Some(DataType::I8) => Some(Quantization { zero_point: 0, ..unsigned }),
        _ => model.graph.inputs.iter().find(|port| port.view.name == name)?.view.quantization,
    }
}

/// Samples in place of random ones on which the model itself has no answer, as where a mask hides a
/// whole row of attention or a root's argument is negative. They are the least changed that have one.
pub fn tamed(model: &Model, samples: &[Arrays]) -> Option<Vec<Arrays>> {
    let has_answer = |samples: &[Arrays]| {
        let is_number = |array: &Array| array.to_f32().iter().all(|x| !x.is_nan());
        let answer = |sample| model.reference(sample, &[]);
        samples.iter().all(|sample| answer(sample).is_ok_and(|all| all.values().all(is_number)))
    };
    if has_answer(samples) {
        return None;
    }
    let changed = |(first, positive): (Option<i64>, bool)| {
        let array = |(name, array): (&String, &Array)| (name.clone(), tame(array, first, positive));
        Vec::from_iter(samples.iter().map(|sample| sample.iter().map(array).collect()))
    };
    let floats = [false, true].into_iter();
    let changes =
        floats.flat_map(|positive| [Some(1), Some(0), None].map(|first| (first, positive)));
    changes.map(changed).find(|samples| has_answer(samples))
}

/// Each row of integers gets `first` in its first half, so that a mask of either sense shows the
/// first token to all others.
fn tame(array: &Array, first: Option<i64>, positive: bool) -> Array {
    let mut array = array.clone();
    let row = array.shape.last().map_or(1, |&size| size.max(1));
    match (&mut array.data, first) {
        (ArrayData::I64(values), Some(first)) => {
            values.chunks_mut(row).for_each(|own| own[..row.div_ceil(2)].fill(first));
        }
        (ArrayData::F32(values), _) if positive => values.iter_mut().for_each(|x| *x = x.abs()),
        _ => {}
    }
    array
}
