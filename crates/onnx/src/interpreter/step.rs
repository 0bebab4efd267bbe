//! One node, with the values of its inputs.

use super::layout::wrapped;
use crate::model::{NodeExt, NodeProto, Stored};
use pimc_base::{Error, Result, invalid};

pub struct Step<'a> {
    pub node: &'a NodeProto,
    pub opset: i64,
    pub inputs: &'a [Option<Stored>],
}

impl std::ops::Deref for Step<'_> {
    type Target = NodeProto;

    fn deref(&self) -> &NodeProto {
        self.node
    }
}

impl Step<'_> {
    pub fn optional(&self, place: usize) -> Option<&Stored> {
        self.inputs.get(place)?.as_ref()
    }

    /// Some exporters give an empty tensor for an input that they leave out.
    pub fn filled(&self, place: usize) -> Option<&Stored> {
        self.optional(place).filter(|input| input.elements() > 0)
    }

    pub fn input(&self, place: usize) -> Result<&Stored> {
        self.optional(place).ok_or_else(|| Error::Invalid(format!("input {place} is missing")))
    }

    pub fn all_inputs(&self) -> Result<Vec<&Stored>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    pub fn scalar(&self, place: usize) -> Option<f64> {
        self.filled(place).map(|input| input.real(0))
    }

    /// A list that is an input in later opsets, and was the attribute `name` in earlier ones.
    pub fn list(&self, place: usize, name: &str) -> Option<Vec<i64>> {
        let given = self.optional(place).map(|list| list.ints().collect());
        given.or_else(|| self.ints(name).map(Vec::from))
    }

    pub fn required_list(&self, place: usize, name: &str) -> Result<Vec<i64>> {
        self.list(place, name).ok_or_else(|| Error::Invalid(format!("it has no {name}")))
    }

    /// The attribute `axis`, as one of the first input's.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis(self.int("axis").unwrap_or(default), self.input(0)?.shape.len())
    }

    pub fn real(&self, name: &str, default: f64) -> f64 {
        self.float(name).unwrap_or(default)
    }

    /// A text attribute that is one of `choices`, of which the first is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(given) = self.text(name).filter(|text| !text.is_empty()) else {
            return Ok(choices[0]);
        };
        match choices.iter().find(|&&choice| choice == given) {
            Some(choice) => Ok(choice),
            None => invalid!("its {name} {given:?} is not one that ONNX defines"),
        }
    }

    pub fn count(&self, name: &str) -> Result<usize> {
        match self.int(name) {
            Some(value @ 1..) => Ok(value as usize),
            _ => invalid!("its {name} must be at least 1"),
        }
    }
}

pub fn axis(given: i64, rank: usize) -> Result<usize> {
    wrapped(given, rank)
        .or_else(|_| invalid!("axis {given} does not exist in a tensor of {rank} axes"))
}

pub fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = given.iter().map(|&given| axis(given, rank)).collect::<Result<Vec<_>>>()?;
    if (1..axes.len()).any(|place| axes[..place].contains(&axes[place])) {
        invalid!("its axes {given:?} name one twice");
    }
    Ok(axes)
}

pub fn sizes(given: impl IntoIterator<Item = i64>) -> Result<Vec<usize>> {
    let size = |size| usize::try_from(size).or_else(|_| invalid!("the size {size} is negative"));
    given.into_iter().map(size).collect()
}
