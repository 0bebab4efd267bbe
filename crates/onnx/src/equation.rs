//! The text of an Einsum's equation.

use pimc_base::{Result, invalid};
use std::collections::BTreeMap;

/// What an equation calls an axis. The order is that of an implicit output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// One of the axes that `...` stands for, counted from the last.
    Unnamed(std::cmp::Reverse<usize>),
    /// A named axis.
    Letter(char),
}

/// A label for each axis of each input and of the output.
pub struct Equation {
    /// For each input, the label of each axis.
    pub inputs: Vec<Vec<Label>>,
    /// The label of each axis of the result.
    pub output: Vec<Label>,
    /// An input's axis has its label's size, or else 1.
    pub sizes: BTreeMap<Label, usize>,
}

impl Equation {
    /// Reads an equation such as `bij,bjk->bik`, for inputs of these shapes.
    pub fn parse(text: &str, shapes: &[&[usize]]) -> Result<Self> {
        match Self::read(&text.replace(' ', ""), shapes) {
            Some(equation) => Ok(equation),
            None => invalid!("its equation {text:?} does not fit inputs of the shapes {shapes:?}"),
        }
    }

    fn read(text: &str, shapes: &[&[usize]]) -> Option<Self> {
        let (left, right) = text.split_once("->").map_or((text, None), |(l, r)| (l, Some(r)));
        let terms = Vec::from_iter(left.split(','));
        if terms.len() != shapes.len() {
            return None;
        }
        let mut inputs = Vec::new();
        let mut sizes = BTreeMap::new();
        for (term, shape) in terms.into_iter().zip(shapes) {
            let unnamed = shape.len().checked_sub(term.replace("...", "").len())?;
            let labels = labels(term, unnamed).filter(|labels| labels.len() == shape.len())?;
            for (&label, &size) in labels.iter().zip(*shape) {
                let known = sizes.entry(label).or_insert(size);
                if *known == 1 {
                    *known = size;
                } else if size != 1 && size != *known {
                    return None;
                }
            }
            inputs.push(labels);
        }
        let is_unnamed = |label: &&Label| matches!(label, Label::Unnamed(_));
        let is_lone =
            |label: &Label| inputs.iter().flatten().filter(|&own| own == label).count() == 1;
        let output = match right {
            Some(term) => labels(term, sizes.keys().filter(is_unnamed).count())?,
            None => {
                sizes.keys().filter(|label| is_unnamed(label) || is_lone(label)).copied().collect()
            }
        };
        let is_new = |(place, label)| sizes.contains_key(label) && !output[..place].contains(label);
        output.iter().enumerate().all(is_new).then_some(Self { inputs, output, sizes })
    }
}

fn labels(term: &str, unnamed: usize) -> Option<Vec<Label>> {
    let letters = |text: &str| -> Option<Vec<_>> {
        text.chars().map(|c| c.is_ascii_alphabetic().then_some(Label::Letter(c))).collect()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let middle = (0..unnamed).rev().map(|from_end| Label::Unnamed(std::cmp::Reverse(from_end)));
    Some([letters(before)?, middle.collect(), letters(after)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output_shape(text: &str, shapes: &[&[usize]]) -> Option<Vec<usize>> {
        let equation = Equation::read(text, shapes)?;
        Some(equation.output.iter().map(|label| equation.sizes[label]).collect())
    }

    #[test]
    fn an_implicit_output_has_the_unnamed_axes_and_then_the_lone_letters_in_order() {
        assert_eq!(
            output_shape("...kj,...ji", &[&[5, 1, 2, 3], &[6, 3, 4]]),
            Some(vec![5, 6, 4, 2])
        );
    }

    #[test]
    fn equations_that_do_not_fit_are_refused() {
        for text in ["ij", "ij,ij", "ij,jk->ii", "ij,jk->z", "ijk,jk"] {
            assert_eq!(output_shape(text, &[&[2, 3], &[3, 4]]), None, "{text}");
        }
    }
}
