//! ONNX's operators: where each may run, and how the chip does it.
//!
//! Each family of operators is one file. It opens with `OPERATORS`, which has a row for each
//! operator, and goes on with their *lowerings*: functions that build the operator from the graph's
//! few primitives. The importer, the error messages, `pimc ops` and `docs/operators.md` all read
//! those rows. `docs/adding-an-operator.md` walks through one.
//!
//! | Files | Hold |
//! |---|---|
//! | `row`, `attributes`, `call` | What a row says, and what a lowering is given |
//! | `convolution`, `products`, `einsum`, `recurrent`, `attention`, `fused` | Layers and matrix products |
//! | `activations`, `elementwise`, `math`, `logic`, `casts` | Element-wise operators |
//! | `pooling`, `normalization`, `reductions`, `cumulative` | Work across elements |
//! | `reshape`, `reindex`, `indexed`, `resize` | Moving elements |
//! | `expansions` | Fused operators, which become plain nodes |
//! | `host` | Rows of the operators that the chip lacks |
//! | `window`, `patterns`, `mask_fills`, `quantization` | Helpers of several families |
//!
//! No lowering shares logic with the operator's kernel in `pimc_onnx::interpreter`, which is the
//! reference that it is checked against.

mod activations;
mod attention;
mod attributes;
mod call;
mod casts;
mod convolution;
mod cumulative;
mod einsum;
mod elementwise;
mod expansions;
mod fused;
mod host;
mod indexed;
mod logic;
mod mask_fills;
mod math;
mod normalization;
mod patterns;
mod pooling;
mod products;
mod quantization;
mod recurrent;
mod reductions;
mod reindex;
mod reshape;
mod resize;
mod row;
mod window;

pub use call::{Call, Rule, Scope};
pub use expansions::{Expansion, NodePool, Parts};
pub use indexed::{PickedSlices, picked_slices};
pub use quantization::exact_mask;
pub use row::{Expander, Operator, Role};

use super::builder::{Builder, Value};
use pimc_base::error::Context;
use pimc_base::{Error, Result, unsupported};
use pimc_onnx::{NodeExt, NodeProto};
use row::{Lowering, ShapeInputs};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// The rows of each family of operators.
const FAMILIES: &[&[Operator]] = &[
    activations::OPERATORS,
    attention::OPERATORS,
    casts::OPERATORS,
    convolution::OPERATORS,
    cumulative::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    expansions::attention::OPERATORS,
    expansions::grouped_query::OPERATORS,
    expansions::layers::OPERATORS,
    expansions::rotary::OPERATORS,
    fused::OPERATORS,
    host::OPERATORS,
    indexed::OPERATORS,
    logic::OPERATORS,
    math::OPERATORS,
    normalization::OPERATORS,
    pooling::OPERATORS,
    products::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    reindex::OPERATORS,
    reshape::OPERATORS,
    resize::OPERATORS,
];

/// The domain of ONNX Runtime's own operators.
pub const RUNTIME: &str = "com.microsoft";
/// The domain of the operators for classical machine learning.
const ML: &str = "ai.onnx.ml";

/// The rule of an operator whose further outputs the chip does not make.
pub const ONLY_VALUES: Rule = Rule("no index, mask or statistics output");

/// The row of the node's operator.
pub fn find(node: &NodeProto) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<FxHashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        all().iter().for_each(|operator| by_name.entry(operator.name).or_default().push(operator));
        by_name
    });
    let domain = if node.is_standard() { "" } else { &node.domain };
    BY_NAME.get(&*node.op_type)?.iter().copied().find(|operator| operator.domain == domain)
}

/// Whether the values of the node's input at `position`, and not only its shape, decide the shape
/// of a result.
pub fn decides_shape(node: &NodeProto, position: usize) -> bool {
    find(node).is_some_and(|operator| match operator.shape_inputs {
        ShapeInputs::All => true,
        ShapeInputs::AfterFirst => position > 0,
        ShapeInputs::At(positions) => positions.contains(&position),
    })
}

/// What writes out the node, if it is a fused one.
pub fn expander(node: &NodeProto) -> Option<Expander> {
    match find(node)?.lowering {
        Lowering::Expand(expand) => Some(expand),
        _ if expansions::attention::has_key_lengths(node) => {
            Some(expansions::attention::with_key_lengths)
        }
        _ => None,
    }
}

/// The node's row, if pimc knows its operator and its attributes, and those of any nodes within it.
pub fn understood(node: &NodeProto) -> Result<&'static Operator> {
    let operator = understood_alone(node)?;
    for inner in node.subgraphs().flat_map(|graph| &graph.node) {
        understood(inner).at(|| inner.label())?;
    }
    Ok(operator)
}

/// As [`understood`], whatever its subgraphs hold.
pub fn understood_alone(node: &NodeProto) -> Result<&'static Operator> {
    let Some(operator) = find(node) else {
        if node.is_standard() || [ML, RUNTIME].contains(&&*node.domain) {
            unsupported!("pimc lacks this operator")
        } else {
            unsupported!("its domain is foreign; export standard ONNX operators only")
        }
    };
    attributes::check(node, operator.attributes)?;
    Ok(operator)
}

/// An operator's row, as `pimc ops` shows it.
#[derive(serde::Serialize)]
pub struct Support {
    /// Its name in ONNX.
    pub operator: &'static str,
    /// Empty for a standard operator.
    pub domain: &'static str,
    /// `chip`, or `host` for an operator that the chip lacks.
    pub runs_on: &'static str,
    /// The conditions under which the chip can run it.
    pub needs: Vec<&'static str>,
    /// The attributes that pimc understands.
    pub attributes: Vec<&'static str>,
}

/// Every operator that pimc knows, sorted by name.
pub fn supported() -> Vec<Support> {
    let row = |operator: &Operator| Support {
        operator: operator.name,
        domain: operator.domain,
        runs_on: if operator.has_lowering() { "chip" } else { "host" },
        needs: match operator.role {
            Role::Layer if !operator.has_lowering() => vec!["constant inputs"],
            _ => operator.rules.iter().map(|rule| rule.0).collect(),
        },
        attributes: operator.attributes.iter().map(|attribute| attribute.name()).collect(),
    };
    all().iter().map(row).collect()
}

/// Sorted by name.
fn all() -> &'static [Operator] {
    static ALL: LazyLock<Vec<Operator>> = LazyLock::new(|| {
        let mut all = FAMILIES.concat();
        all.sort_by_key(|operator| (operator.name.to_lowercase(), operator.domain));
        all
    });
    &ALL
}

impl Operator {
    pub fn has_lowering(&self) -> bool {
        !matches!(self.lowering, Lowering::None)
    }

    /// Lowers the node, and gives its leading outputs.
    pub fn apply(&'static self, builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
        let values = match self.lowering {
            Lowering::One(lower) => vec![lower(builder, call)?],
            Lowering::Many(lower) => lower(builder, call)?,
            Lowering::Expand(expand) => return Err(self.why_not_expanded(expand, call)),
            Lowering::None if call.subgraphs().count() > 0 => unsupported!(
                "the chip has no branches, so it needs an If or a Loop whose condition and trip \
                 count are known at compile time"
            ),
            Lowering::None if self.role == Role::Layer => {
                unsupported!("the chip lacks it, so it needs constant inputs")
            }
            Lowering::None => unsupported!(
                "the chip lacks it, and the host works only before the first layer and after the \
                 last weight layer"
            ),
        };
        let is_used = |name: &String| !name.is_empty() && call.scope.is_used(name);
        if call.output.iter().skip(values.len()).any(is_used) {
            return Err(self.lacks_output(call));
        }
        Ok(values)
    }

    /// The error for a use that breaks `rule`, which the operator's row must list.
    fn breaks(&self, rule: Rule) -> Error {
        if self.rules.contains(&rule) {
            Error::Unsupported(format!("it needs {}", rule.0))
        } else {
            Error::Internal(format!("the operator table lacks the rule {:?}", rule.0))
        }
    }

    /// The error for a node of which the model uses an output that pimc does not make.
    fn lacks_output(&self, node: &NodeProto) -> Error {
        if self.rules.contains(&ONLY_VALUES) {
            return self.breaks(ONLY_VALUES);
        }
        Error::Invalid(format!("it has {} outputs, which is too many", node.output.len()))
    }

    /// The error for a fused node that is still there when its turn to be lowered comes. Expanding
    /// it once more finds the cause.
    fn why_not_expanded(&'static self, expand: Expander, call: &Call) -> Error {
        let shapes = call.inputs.iter().map(|input| Some(input.as_ref()?.shape().into())).collect();
        let mut expansion = Expansion::new(call.node, self, call.opset, call.scope, shapes);
        let outcome =
            expand(&mut expansion).and_then(|()| expansion.finish(&mut NodePool::default()));
        let unshaped =
            || Error::Unsupported("it needs inputs whose shapes are known at compile time".into());
        outcome.err().unwrap_or_else(unshaped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn refusal(node: NodeProto) -> String {
        understood(&node).unwrap_err().to_string()
    }

    #[test]
    fn no_two_families_have_the_same_operator() {
        for pair in all().windows(2) {
            assert_ne!((pair[0].name, pair[0].domain), (pair[1].name, pair[1].domain));
        }
    }

    #[test]
    fn every_row_has_a_kernel_and_every_kernel_a_row() {
        let rows = BTreeSet::from_iter(all().iter().map(|operator| operator.name));
        let kernels = BTreeSet::from_iter(pimc_onnx::interpreter::operators());
        assert_eq!(Vec::from_iter(rows.symmetric_difference(&kernels).copied()), [""; 0]);
    }

    #[test]
    fn an_attribute_has_the_type_that_its_own_row_declares() {
        let node = |op| NodeProto::new(op, &["x"], "y");
        assert_eq!(understood(&node("Pad").with_float("value", 1.0)).unwrap().name, "Pad");
        assert_eq!(
            refusal(node("ConstantOfShape").with_float("value", 1.0)),
            "its attribute \"value\" has the type FLOAT, and must have TENSOR"
        );
        assert_eq!(
            refusal(node("ReduceSum").with_int("keepdims", 2)),
            "its keepdims is 2, and must be 0 or 1"
        );
        assert_eq!(
            refusal(node("Relu").with_int("alpha", 1)),
            "pimc does not know its attribute \"alpha\""
        );
    }

    #[test]
    fn rows_say_which_inputs_decide_a_shape() {
        let deciding = |op| {
            let node = NodeProto::new(op, &[], "y");
            Vec::from_iter((0..4).filter(|&position| decides_shape(&node, position)))
        };
        assert_eq!(deciding("Pad"), [1, 3]);
        assert_eq!(deciding("ReduceMax"), [1, 2, 3]);
        assert_eq!(deciding("NonZero"), [0, 1, 2, 3]);
        assert_eq!(deciding("ReverseSequence"), [0; 0]);
    }
}
