//! What a kernel is given, and the checks with which it refuses a malformed node.

use super::arrays::resolve_index;
use crate::model::{NodeExt, NodeProto, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Error, Result, invalid};

/// One node, with the values of its inputs. It dereferences to the node, so `call.int("axis")`
/// reads an attribute.
pub struct KernelCall<'a> {
    pub node: &'a NodeProto,
    pub opset: i64,
    /// `None` for one that the node leaves out.
    pub inputs: &'a [Option<Stored>],
}

impl std::ops::Deref for KernelCall<'_> {
    type Target = NodeProto;

    fn deref(&self) -> &NodeProto {
        self.node
    }
}

impl KernelCall<'_> {
    pub fn optional(&self, position: usize) -> Option<&Stored> {
        self.inputs.get(position)?.as_ref()
    }

    /// An optional input. Some exporters give an empty tensor for one that they leave out.
    pub fn non_empty(&self, position: usize) -> Option<&Stored> {
        self.optional(position).filter(|input| input.elements() > 0)
    }

    pub fn input(&self, position: usize) -> Result<&Stored> {
        self.optional(position)
            .ok_or_else(|| Error::Invalid(format!("input {position} is missing")))
    }

    /// For an operator that takes any number of inputs, and at least one.
    pub fn all_inputs(&self) -> Result<Vec<&Stored>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// The first element of an optional input.
    pub fn scalar(&self, position: usize) -> Option<f64> {
        self.non_empty(position).map(|input| input.real(0))
    }

    /// As [`Self::scalar`], and exact on integers of any size.
    pub fn integer(&self, position: usize) -> Option<i64> {
        self.non_empty(position).map(|input| input.int(0))
    }

    /// A list that is an input in later opsets, and was the attribute `name` in earlier ones.
    pub fn list(&self, position: usize, name: &str) -> Option<Vec<i64>> {
        let given = self.optional(position).map(|list| list.ints().collect());
        given.or_else(|| self.ints(name).map(Vec::from))
    }

    pub fn required_list(&self, position: usize, name: &str) -> Result<Vec<i64>> {
        self.list(position, name).ok_or_else(|| Error::Invalid(format!("it has no {name}")))
    }

    /// The attribute `axis`, as one of the first input's.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis(self.int("axis").unwrap_or(default), self.input(0)?.shape.len())
    }

    /// A float attribute.
    pub fn float_or(&self, name: &str, default: f64) -> f64 {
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

    /// An integer attribute that must be at least 1, and is a size within the limits.
    pub fn positive(&self, name: &str) -> Result<usize> {
        match self.int(name) {
            Some(value @ 1..) => checked_elements(&[value as usize]),
            _ => invalid!("its {name} must be at least 1"),
        }
    }
}

/// An axis that may count from the end.
pub fn axis(given: i64, rank: usize) -> Result<usize> {
    resolve_index(given, rank)
        .or_else(|_| invalid!("axis {given} does not exist in a tensor of {rank} axes"))
}

/// Distinct axes, which may count from the end.
pub fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = given.iter().map(|&given| axis(given, rank)).collect::<Result<Vec<_>>>()?;
    if (1..axes.len()).any(|position| axes[..position].contains(&axes[position])) {
        invalid!("its axes {given:?} name one twice");
    }
    Ok(axes)
}

pub fn sizes(given: impl IntoIterator<Item = i64>) -> Result<Vec<usize>> {
    let size = |size| usize::try_from(size).or_else(|_| invalid!("the size {size} is negative"));
    given.into_iter().map(size).collect()
}

/// The sizes of a tensor that must have `N` axes. `what` names it for the error.
pub fn require_rank<const N: usize>(x: &Stored, what: &str) -> Result<[usize; N]> {
    match x.shape[..].try_into() {
        Ok(sizes) => Ok(sizes),
        Err(_) => invalid!("its {what} has the shape {:?}, and must have {N} axes", x.shape),
    }
}

/// Checks the shape of a tensor, if the node has it.
pub fn require_shape(x: Option<&Stored>, what: &str, wanted: &[usize]) -> Result<()> {
    match x {
        Some(x) if x.shape != wanted => {
            invalid!("its {what} has the shape {:?}, and must have {wanted:?}", x.shape)
        }
        _ => Ok(()),
    }
}

/// Checks the length of a list of any shape, if the node has it.
pub fn require_elements(x: Option<&Stored>, what: &str, wanted: usize) -> Result<()> {
    match x {
        Some(x) if x.elements() != wanted => {
            invalid!("its {what} has {} values, and must have {wanted}", x.elements())
        }
        _ => Ok(()),
    }
}
