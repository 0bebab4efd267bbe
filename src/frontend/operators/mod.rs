//! ONNX's operators: where each may run, and how the chip does it.

mod activations;
mod attention;
mod attributes;
mod call;
mod convolution;
mod curves;
mod einsum;
mod elementwise;
mod expansions;
mod functions;
mod fused;
mod gates;
mod indexed;
mod masking;
mod normalization;
mod patterns;
mod recurrent;
mod reductions;
mod reindex;
mod reshape;
mod resize;
mod running;
mod table;
mod window;

pub use call::{Call, Rule, Scope};
pub use expansions::{Expansion, NodePool, Parts};

use super::builder::{Builder, Value};
use pimc_base::error::Context;
use pimc_base::{Error, Result, unsupported};
use pimc_onnx::{NodeExt, NodeProto};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// The domains of ONNX Runtime's own operators, and of those for classical machine learning.
pub const RUNTIME: &str = "com.microsoft";
const ML: &str = "ai.onnx.ml";

#[derive(Debug, Clone, Copy)]
pub struct Operator {
    pub name: &'static str,
    /// Empty for a standard operator.
    domain: &'static str,
    pub role: Role,
    /// Those that pimc understands, in any opset, separated by spaces.
    attributes: &'static str,
    pub rules: &'static [Rule],
    lower: Lower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A weight layer or a matrix product. With weights it is never on the host.
    Layer,
    /// As `Function`, and what comes before it is not yet finishing an output.
    Stage,
    /// On the chip, unless it follows something that the host does after the chip.
    Function,
    /// As `Function`, and on the host when it prepares a mask or an embedding.
    Arithmetic,
    /// As `Arithmetic`, and it only moves elements, of any type.
    View,
    /// As `Arithmetic`, and on the host after the last stage.
    Finish,
    /// As `Function`, but it only changes how values are held.
    Conversion,
    /// Only on constants or on the host.
    Host,
}

#[derive(Debug, Clone, Copy)]
enum Lower {
    One(fn(&mut Builder, &Call) -> Result<Value>),
    /// Gives the leading outputs, and the model must use no others.
    Many(fn(&mut Builder, &Call) -> Result<Vec<Value>>),
    /// Plain nodes take its place before anything is lowered.
    Expand(Expander),
    Never,
}

pub type Expander = fn(&mut Expansion) -> Result<()>;

pub const ONLY_VALUES: Rule = Rule("no index, mask or statistics output");

pub fn find(node: &NodeProto) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<FxHashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        all().iter().for_each(|operator| by_name.entry(operator.name).or_default().push(operator));
        by_name
    });
    let domain = if node.is_standard() { "" } else { &node.domain };
    BY_NAME.get(&*node.op_type)?.iter().copied().find(|operator| operator.domain == domain)
}

/// What writes out the node, if it is a fused one.
pub fn expander(node: &NodeProto) -> Option<Expander> {
    match find(node)?.lower {
        Lower::Expand(expand) => Some(expand),
        _ if expansions::attention::has_key_lengths(node) => {
            Some(expansions::attention::with_key_lengths)
        }
        _ => None,
    }
}

/// The node's operator, if pimc knows it and its attributes, and those of any nodes within it.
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
    attributes::check(node, operator).map(|()| operator)
}

/// A row of the table, as users read it.
#[derive(serde::Serialize)]
pub struct Support {
    pub operator: &'static str,
    pub domain: &'static str,
    /// `chip`, or `host` for an operator that the chip lacks.
    pub runs_on: &'static str,
    pub needs: Vec<&'static str>,
    pub attributes: Vec<&'static str>,
}

pub fn supported() -> Vec<Support> {
    let row = |operator: &Operator| Support {
        operator: operator.name,
        domain: operator.domain,
        runs_on: if operator.has_lowering() { "chip" } else { "host" },
        needs: match operator.role {
            Role::Layer if !operator.has_lowering() => vec!["constant inputs"],
            _ => operator.rules.iter().map(|rule| rule.0).collect(),
        },
        attributes: operator.attribute_names().collect(),
    };
    all().iter().map(row).collect()
}

/// Sorted by name.
fn all() -> &'static [Operator] {
    static ALL: LazyLock<Vec<Operator>> = LazyLock::new(|| {
        let mut all: Vec<_> = table::rows().collect();
        all.sort_by_key(|operator| (operator.name.to_lowercase(), operator.domain));
        all
    });
    &ALL
}

impl Operator {
    fn attribute_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.attributes.split_whitespace()
    }

    pub fn has_lowering(&self) -> bool {
        !matches!(self.lower, Lower::Never)
    }

    pub fn apply(&'static self, builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
        let values = match self.lower {
            Lower::One(lower) => vec![lower(builder, call)?],
            Lower::Many(lower) => lower(builder, call)?,
            Lower::Expand(expand) => return Err(self.why_not_expanded(expand, call)),
            Lower::Never if call.subgraphs().count() > 0 => unsupported!(
                "the chip has no branches, so it needs an If or a Loop whose condition and trip \
                 count are known at compile time"
            ),
            Lower::Never if self.role == Role::Layer => {
                unsupported!("the chip lacks it, so it needs constant inputs")
            }
            Lower::Never => unsupported!(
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
