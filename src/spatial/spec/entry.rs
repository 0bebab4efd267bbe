//! What a key of a mapping file's `layers` stands for.

use glob::{Pattern, PatternError};
use std::cmp::Reverse;

pub enum Entry<'a> {
    Name(&'a str),
    Pattern(Pattern),
}

impl<'a> Entry<'a> {
    /// A layer's name is never a pattern, whatever is in it.
    pub fn new(key: &'a str, is_a_name: bool) -> Result<Self, PatternError> {
        if is_a_name { Ok(Self::Name(key)) } else { Pattern::new(key).map(Self::Pattern) }
    }

    pub fn means(&self, layer: &str) -> bool {
        match self {
            Self::Name(name) => *name == layer,
            Self::Pattern(pattern) => pattern.matches(layer),
        }
    }

    /// Of two entries for one layer, the lesser wins: its own name, or else the longest pattern.
    pub fn precedence(&self) -> impl Ord + use<> {
        match self {
            Self::Name(_) => None,
            Self::Pattern(pattern) => Some(Reverse(pattern.as_str().len())),
        }
    }
}
