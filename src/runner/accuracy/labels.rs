//! Reading a classifier's output as classes, and comparing those with the right ones.
//!
//! ONNX does not say which axis of an output holds the classes, so the labels do: there is one for
//! each position along all other axes. Where axes are equally long, the labels' shape decides, and
//! after that the axis along which the chip laid out the last layer's channels. If there is a label
//! for every score, the model is a binary classifier, whose scores are probabilities if all lie
//! between 0 and 1, and otherwise logits.

use super::{Score, first_outputs};
use crate::runner::{Runner, SampleResult};
use pimc_base::npy::{self, ArraySource};
use pimc_base::tensor::{Array, ArrayData};
use pimc_base::{Error, Result, usage};
use pimc_bundle::Manifest;

/// How far rounding to integers may push a probability outside 0 to 1.
const PROBABILITY_SLACK: f32 = 1.0 / 64.0;

/// One class number for each prediction of the model's first output, over all samples.
pub struct Labels {
    classes: Vec<i64>,
    shape: Vec<usize>,
}

impl Labels {
    pub fn read(source: &ArraySource) -> Result<Self> {
        let is_class = |label: &f32| label.fract() == 0.0 && *label >= 0.0;
        let array = npy::read_one(source)?;
        let labels = array.to_f32();
        if let Some(label) = labels.iter().find(|label| !is_class(label)) {
            return Err(source.invalid(format!("{label} is not a class number")));
        }
        let classes = labels.iter().map(|&label| label as i64).collect();
        Ok(Self { classes, shape: array.shape.clone() })
    }

    fn count(&self) -> usize {
        self.classes.len()
    }

    /// A label is right if it is among the `ranks` highest scores.
    pub fn score(&self, results: &[SampleResult], runner: &Runner, ranks: usize) -> Result<Score> {
        let (name, outputs) = first_outputs(results, runner);
        let Some(first) = outputs.first() else { return Err(self.miscounted(0)) };
        let values = || outputs.iter().flat_map(|output| output.to_f32().to_vec());
        let mut threshold = None;
        let predicted: Vec<i64> = if let ArrayData::I64(_) = first.data {
            // The model has taken the ArgMax itself.
            require_one_rank(ranks)?;
            values().map(|class| class as i64).collect()
        } else if let Some(axis) = self.class_axis(&outputs, name, runner)? {
            self.require_below(first.shape[axis])?;
            let rows = outputs.iter().flat_map(|output| rows_along(output, axis));
            rows.zip(&self.classes).map(|(row, &label)| nearest_class(&row, label, ranks)).collect()
        } else {
            require_one_rank(ranks)?;
            self.require_below(2)?;
            let is_probability = |score: f32| (score - 0.5).abs() <= 0.5 + PROBABILITY_SLACK;
            let are_probabilities = values().filter(|s| !s.is_nan()).all(is_probability);
            let least = *threshold.insert(if are_probabilities { 0.5 } else { 0.0 });
            values().map(|score| predicted_class([least, score].into_iter())).collect()
        };
        if predicted.len() != self.count() {
            return Err(self.miscounted(predicted.len()));
        }
        let right = predicted.iter().zip(&self.classes).filter(|(class, label)| class == label);
        Ok(Score {
            value: right.count() as f64 / self.count() as f64,
            count: self.count(),
            threshold,
        })
    }

    /// `None` for a binary classifier's single score.
    fn class_axis(
        &self,
        outputs: &[&Array],
        name: Option<&String>,
        runner: &Runner,
    ) -> Result<Option<usize>> {
        let shape = &outputs[0].shape;
        let predictions = |axis: Option<usize>| -> usize {
            outputs.iter().map(|output| other_sizes(&output.shape, axis).product::<usize>()).sum()
        };
        let mut axes = long_axes(shape, runner.manifest());
        let last = axes.last().copied();
        axes.retain(|&axis| {
            outputs.iter().all(|other| other.shape.get(axis) == Some(&shape[axis]))
        });
        axes.retain(|&axis| predictions(Some(axis)) == self.count());
        if axes.is_empty() {
            if predictions(None) != self.count() {
                return Err(self.miscounted(predictions(last)));
            }
            return self.require_binary(shape, last).map(|()| None);
        }
        let labelled = Vec::from_iter(other_sizes(&self.shape, None));
        prefer(&mut axes, |axis| {
            labelled.ends_with(&Vec::from_iter(other_sizes(shape, Some(axis))))
        });
        // An operator on the host, such as a Softmax, gives the chip's output another name.
        let ports = runner.chip.parts().into_iter().flat_map(|part| &part.outputs);
        let ports = ports.filter(|port| port.shape == *shape);
        if let Some(port) = ports.max_by_key(|port| Some(&port.name) == name) {
            prefer(&mut axes, |axis| port.strides[axis] == 1);
        }
        match axes[..] {
            [axis] => Ok(Some(axis)),
            _ => Err(Error::Usage(format!(
                "any of the axes {axes:?} of the output's shape {shape:?} could hold the classes; \
                 end the model with an ArgMax over the right one"
            ))),
        }
    }

    /// One-hot labels also number as many as the scores, and would pass for nine tenths right.
    fn require_binary(&self, shape: &[usize], last: Option<usize>) -> Result<()> {
        let Some(classes) = last.map(|axis| shape[axis]) else { return Ok(()) };
        let is_one_hot = self.shape.len() > 1
            && self.classes.chunks(classes).all(|row| row.iter().sum::<i64>() == 1);
        let is_row_of_classes = shape.len() == 2 && last == Some(1);
        if is_one_hot || is_row_of_classes {
            return Err(Error::Usage(format!(
                "there is a label for each of the {classes} classes of every prediction; give one \
                 class number for each prediction, such as the argmax of one-hot labels"
            )));
        }
        Ok(())
    }

    fn require_below(&self, classes: usize) -> Result<()> {
        match self.classes.iter().find(|&&label| label as usize >= classes) {
            None => Ok(()),
            Some(label) => Err(Error::Usage(format!(
                "label {label} is not one of the {classes} classes, which count from 0"
            ))),
        }
    }

    fn miscounted(&self, predictions: usize) -> Error {
        let cause = format!("there are {} labels for {predictions} predictions", self.count());
        Error::Usage(format!("{cause}; give one class number for each"))
    }
}

/// The axes that could hold classes: those longer than 1, less a batch's.
fn long_axes(shape: &[usize], manifest: &Manifest) -> Vec<usize> {
    let is_batch = |input: &Vec<usize>| input.len() > 1 && input.first() == shape.first();
    let start = usize::from(shape.len() > 1 && manifest.model_inputs.values().any(is_batch));
    (start..shape.len()).filter(|&axis| shape[axis] > 1).collect()
}

/// The sizes other than 1 of all axes but this one.
fn other_sizes(shape: &[usize], axis: Option<usize>) -> impl Iterator<Item = usize> {
    let others = shape.iter().enumerate().filter(move |&(own, _)| Some(own) != axis);
    others.map(|(_, &size)| size).filter(|&size| size != 1)
}

/// Keeps the axes that pass, unless none does.
fn prefer(axes: &mut Vec<usize>, passes: impl Fn(usize) -> bool) {
    if axes.iter().any(|&axis| passes(axis)) {
        axes.retain(|&axis| passes(axis));
    }
}

fn require_one_rank(ranks: usize) -> Result<()> {
    if ranks > 1 {
        usage!("top-{ranks} accuracy needs a score for each class, which the model does not give");
    }
    Ok(())
}

/// The classes' scores at each position along the other axes, in row-major order.
fn rows_along(output: &Array, axis: usize) -> Vec<Vec<f32>> {
    let stride: usize = output.shape[axis + 1..].iter().product();
    let scores = output.to_f32();
    let blocks = scores.chunks((output.shape[axis] * stride).max(1));
    let of_block = |block: &[f32]| {
        Vec::from_iter((0..stride).map(|at| block[at..].iter().copied().step_by(stride).collect()))
    };
    blocks.flat_map(of_block).collect()
}

/// The label if it is among the `ranks` highest scores, and otherwise the [`predicted_class`]. Of
/// equal scores, the first is the higher.
fn nearest_class(scores: &[f32], label: i64, ranks: usize) -> i64 {
    let best = predicted_class(scores.iter().copied());
    let (before, rest) = scores.split_at(label as usize);
    let ahead = before.iter().filter(|&&other| other >= rest[0]).count()
        + rest.iter().filter(|&&other| other > rest[0]).count();
    if best >= 0 && ahead < ranks { label } else { best }
}

/// The position of the first of the highest scores. With a NaN among them there is none.
pub fn argmax(mut scores: impl Iterator<Item = f32> + Clone) -> Option<i64> {
    if scores.clone().any(f32::is_nan) {
        return None;
    }
    let highest = scores.clone().fold(f32::NEG_INFINITY, f32::max);
    scores.position(|score| score == highest).map(|position| position as i64)
}

/// Without an [`argmax`] it is -1, which matches no label.
fn predicted_class(scores: impl Iterator<Item = f32> + Clone) -> i64 {
    argmax(scores).unwrap_or(-1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_equal_scores_wins_and_a_nan_leaves_no_winner() {
        assert_eq!(argmax([1.0, 3.0, 3.0].into_iter()), Some(1));
        assert_eq!(argmax([1.0, f32::NAN].into_iter()), None);
    }

    #[test]
    fn classes_may_lie_along_any_axis() {
        let scores = Array::floats(vec![2, 3], vec![1.0, 5.0, 2.0, 4.0, 0.0, 3.0]);
        assert_eq!(rows_along(&scores, 0), [[1.0, 4.0], [5.0, 0.0], [2.0, 3.0]]);
        assert_eq!(rows_along(&scores, 1), [[1.0, 5.0, 2.0], [4.0, 0.0, 3.0]]);
    }

    #[test]
    fn a_label_counts_within_its_ranks_and_ties_go_to_the_first() {
        let scores = [2.0, 9.0, 2.0, 1.0];
        assert_eq!([0, 1, 2, 3].map(|label| nearest_class(&scores, label, 2)), [0, 1, 1, 1]);
    }
}
