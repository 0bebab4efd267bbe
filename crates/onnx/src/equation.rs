//! The text of an Einsum's equation.

use pimc_base::{Result, invalid};
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// One of the axes that `...` stands for, counted from the last.
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A label for each axis of each input and of the output.
pub struct Equation {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    /// An input's axis has its label's size, or else 1.
    pub sizes: BTreeMap<Label, usize>,
}

impl Equation {
    pub fn parse(text: &str, shapes: &[&[usize]]) -> Result<Self> {
        match Self::read(&text.replace(' ', ""), shapes) {
            Some(equation) => Ok(equation),
            None => invalid!("its equation {text:?} does not fit inputs of the shapes {shapes:?}"),
        }
    }

    fn read(text: &str, shapes: &[&[usize]]) -> Option<Self> {
        let (left, right) = text.split_once("->").map_or((text, None), |(l, r)| (l, Some(r)));
        let terms =
            Some(Vec::from_iter(left.split(','))).filter(|all| all.len() == shapes.len())?;
        let mut inputs = Vec::new();
        let mut sizes = BTreeMap::new();
        for (term, shape) in terms.into_iter().zip(shapes) {
            let unnamed = shape.len().checked_sub(term.replace("...", "").len())?;
            let labels = labels(term, unnamed).filter(|labels| labels.len() == shape.len())?;
            for (&label, &size) in labels.iter().zip(*shape) {
                let known = sizes.entry(label).or_insert(size);
                *known = if *known == 1 { size } else { *known };
                (size == 1 || size == *known).then_some(())?;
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
