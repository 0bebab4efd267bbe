//! Refuses the attributes that an operator's row does not list, and those of the wrong type.

use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::{AttributeProto, AttributeType, NodeProto};

/// Checks each attribute of `node` against those that are `known`.
pub fn check(node: &NodeProto, known: &[Attribute]) -> Result<()> {
    // ONNX leaves names with two underscores to each tool, for its own notes.
    for given in node.attribute.iter().filter(|given| !given.name.starts_with("__")) {
        let name = &given.name;
        let Some(declared) = known.iter().find(|known| known.name() == name) else {
            unsupported!("pimc does not know its attribute {name:?}");
        };
        declared.check(given)?;
    }
    Ok(())
}

/// An attribute's type and name, as a row declares them.
#[derive(Debug, Clone, Copy)]
pub enum Attribute {
    Int(&'static str),
    /// An integer that must be 0 or 1, since runtimes disagree on what other values mean.
    Flag(&'static str),
    Ints(&'static str),
    Float(&'static str),
    Floats(&'static str),
    Text(&'static str),
    Texts(&'static str),
    Tensor(&'static str),
    Graph(&'static str),
}

impl Attribute {
    pub fn name(self) -> &'static str {
        self.name_and_type().0
    }

    fn name_and_type(self) -> (&'static str, AttributeType) {
        match self {
            Self::Int(name) | Self::Flag(name) => (name, AttributeType::Int),
            Self::Ints(name) => (name, AttributeType::Ints),
            Self::Float(name) => (name, AttributeType::Float),
            Self::Floats(name) => (name, AttributeType::Floats),
            Self::Text(name) => (name, AttributeType::String),
            Self::Texts(name) => (name, AttributeType::Strings),
            Self::Tensor(name) => (name, AttributeType::Tensor),
            Self::Graph(name) => (name, AttributeType::Graph),
        }
    }

    /// Each type has its own field in the file, so a number in the wrong one would be read as zero.
    fn check(self, given: &AttributeProto) -> Result<()> {
        use AttributeType::{Float, Floats, Int, Ints, String};
        let (name, wanted) = self.name_and_type();
        let found = given.r#type();
        if found != wanted && [Int, Ints, Float, Floats, String].contains(&found) {
            let [found, wanted] = [found, wanted].map(|kind| kind.as_str_name());
            invalid!("its attribute {name:?} has the type {found}, and must have {wanted}");
        }
        if matches!(self, Self::Flag(_)) && !matches!(given.i, 0 | 1) {
            invalid!("its {name} is {}, and must be 0 or 1", given.i);
        }
        Ok(())
    }
}
