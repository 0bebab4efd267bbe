//! What a family's file needs to declare its operators. It imports all of this with `row::*`.

pub use super::attributes::Attribute::{self, *};
pub use Role::*;

use super::{Call, Expansion, Rule};
use crate::frontend::builder::{Builder, Value};
use pimc_base::Result;

/// Starts the row of a standard operator that has no lowering yet.
pub const fn row(name: &'static str, role: Role, attributes: &'static [Attribute]) -> Operator {
    Operator {
        name,
        domain: "",
        role,
        attributes,
        rules: &[],
        shape_inputs: ShapeInputs::At(&[]),
        lowering: Lowering::None,
    }
}

/// All that the importer, the error messages and `pimc ops` know of one operator.
#[derive(Debug, Clone, Copy)]
pub struct Operator {
    pub name: &'static str,
    /// Empty for a standard operator.
    pub(super) domain: &'static str,
    pub role: Role,
    /// Those that pimc understands, in any opset. A node with another is refused.
    pub(super) attributes: &'static [Attribute],
    /// The conditions under which the chip can run it.
    pub rules: &'static [Rule],
    pub(super) shape_inputs: ShapeInputs,
    pub(super) lowering: Lowering,
}

/// Which side runs a node whose inputs are not all constant.
///
/// The host runs a part of the model before the chip (look-ups, masks) and a part after it (such
/// as an ArgMax). A role says how readily a node joins one of those parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A weight layer or a matrix product. With weights it is never on the host.
    Layer,
    /// A pool, a normalization or a Relu, which is a sign that the network proper goes on. It is
    /// placed as a `Function` is, and nothing before it counts as post-processing.
    Stage,
    /// The usual role, as of an activation: on the chip, unless it reads a result of the host's
    /// part after the chip.
    Function,
    /// As `Function`, but on the host where it helps to prepare a mask or an embedding.
    Arithmetic,
    /// As `Arithmetic`, for an operator that only moves elements, of any type.
    View,
    /// As `Arithmetic`, and also on the host as post-processing, after the last layer or stage.
    Finish,
    /// As `Function`, for an operator that only changes how values are held: a quantization.
    Conversion,
    /// Never on the chip: it is folded, or runs in one of the host's parts.
    Host,
}

/// The inputs whose values, and not only whose shapes, decide the shape of a result.
#[derive(Debug, Clone, Copy)]
pub enum ShapeInputs {
    All,
    AfterFirst,
    At(&'static [usize]),
}

/// How a node becomes work for the chip.
#[derive(Debug, Clone, Copy)]
pub(super) enum Lowering {
    One(fn(&mut Builder, &Call) -> Result<Value>),
    Many(fn(&mut Builder, &Call) -> Result<Vec<Value>>),
    Expand(Expander),
    None,
}

/// Writes a fused node out as plain ones.
pub type Expander = fn(&mut Expansion) -> Result<()>;

impl Operator {
    pub(super) const fn in_domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    /// Lists the rules that its lowering passes to [`Call::require`].
    pub(super) const fn needs(self, rules: &'static [Rule]) -> Self {
        Self { rules, ..self }
    }

    pub(super) const fn shaped_by(self, shape_inputs: ShapeInputs) -> Self {
        Self { shape_inputs, ..self }
    }

    /// The chip makes its first output with `lower`.
    pub(super) const fn lowers(self, lower: fn(&mut Builder, &Call) -> Result<Value>) -> Self {
        Self { lowering: Lowering::One(lower), ..self }
    }

    /// The chip makes its leading outputs with `lower`, and the model must use no others.
    pub(super) const fn lowers_many(
        self,
        lower: fn(&mut Builder, &Call) -> Result<Vec<Value>>,
    ) -> Self {
        Self { lowering: Lowering::Many(lower), ..self }
    }

    /// Plain nodes take its place before anything is lowered.
    pub(super) const fn expands(self, expand: Expander) -> Self {
        Self { lowering: Lowering::Expand(expand), ..self }
    }
}
