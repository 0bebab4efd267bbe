//! What a key of a mapping file's `layers` stands for.

use glob::{Pattern, PatternError};
use std::cmp::Reverse;

/// One layer's name, or a pattern of names.
pub enum Selector<'a> {
    Name(&'a str),
    Pattern(Pattern),
}

impl<'a> Selector<'a> {
    /// A layer's name is never a pattern, whatever is in it.
    pub fn new(key: &'a str, is_a_name: bool) -> Result<Self, PatternError> {
        if is_a_name { Ok(Self::Name(key)) } else { Pattern::new(key).map(Self::Pattern) }
    }

    pub fn matches(&self, layer: &str) -> bool {
        match self {
            Self::Name(name) => *name == layer,
            Self::Pattern(pattern) => pattern.matches(layer),
        }
    }

    /// Of two that match one layer, the lesser wins: its own name, or else the longest pattern.
    pub fn precedence(&self) -> impl Ord + use<> {
        match self {
            Self::Name(_) => None,
            Self::Pattern(pattern) => Some(Reverse(pattern.as_str().len())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Selector;

    #[test]
    fn a_name_matches_only_itself_and_comes_before_any_pattern() {
        let name = Selector::new("fc[01]", true).unwrap();
        let long = Selector::new("fc[01]", false).unwrap();
        let short = Selector::new("fc*", false).unwrap();
        assert!(name.matches("fc[01]") && !name.matches("fc0"));
        assert!(long.matches("fc0") && !long.matches("fc[01]"));
        assert!(name.precedence() < long.precedence() && long.precedence() < short.precedence());
    }
}
