//! What one step of a model with state takes.

use pimc_base::tensor::{Growth, Input};
use pimc_bundle::Roles;

/// The inputs of a step.
#[derive(Debug, Clone)]
pub struct Signature {
    /// The inputs that are no state.
    pub inputs: Vec<Input>,
    pub states: Vec<StateInput>,
    /// The state that holds the count of tokens so far, if pimc has added one.
    pub counter: Option<String>,
}

#[derive(Debug, Clone)]
pub struct StateInput {
    pub input: Input,
    /// For a cache, how much longer its output is.
    pub grows: Option<Growth>,
}

/// A state whose output is longer than its input.
#[derive(Clone, Copy)]
pub struct Cache<'a> {
    pub name: &'a str,
    pub length: usize,
    /// The entries that a step adds.
    pub by: usize,
    /// The name of its length, if the model takes other lengths too.
    pub symbol: Option<&'a str>,
}

impl Signature {
    pub fn caches(&self) -> impl Iterator<Item = Cache<'_>> {
        self.states.iter().filter_map(|StateInput { input, grows }| {
            let Growth { axis, by } = (*grows)?;
            Some(Cache {
                name: &input.name,
                length: input.shape[axis],
                by,
                symbol: input.symbol(axis),
            })
        })
    }

    /// The entries that a step adds to its caches, or else 1.
    pub fn entries_per_step(&self) -> usize {
        self.caches().map(|cache| cache.by).min().unwrap_or(1)
    }

    /// How many steps can run from empty caches before one drops a token.
    pub fn steps_held(&self) -> usize {
        self.caches().map(|cache| cache.length / cache.by + 1).min().unwrap_or(usize::MAX)
    }

    /// The most tokens that a step can attend to, if its caches or its masks set a limit.
    pub fn window(&self, roles: &Roles) -> Option<usize> {
        let filling = self.inputs.iter().filter_map(|input| {
            let mask = roles.get(&input.name)?.mask().filter(|mask| mask.from_start)?;
            Some(input.shape[mask.axis] + 1 - mask.new)
        });
        self.caches().map(|cache| cache.length + cache.by).chain(filling).min()
    }

    /// The count of sequences that go side by side, where names of sizes or a first axis show it.
    pub fn batch(&self) -> Option<usize> {
        let states =
            || self.states.iter().filter(|own| Some(&own.input.name) != self.counter.as_ref());
        let is_state_size = |symbol: &str| {
            states().any(|StateInput { input, grows }| {
                let mut axes = (0..input.shape.len())
                    .filter(|&axis| grows.is_none_or(|growth| growth.axis != axis));
                !symbol.is_empty() && axes.any(|axis| input.symbol(axis) == Some(symbol))
            })
        };
        // The last axis has features or places, and the second is the batch's where time comes first.
        let named = self.inputs.iter().find_map(|input| {
            let mut axes = 0..input.shape.len().saturating_sub(1).min(2);
            Some(input.shape[axes.find(|&axis| input.symbol(axis).is_some_and(is_state_size))?])
        });
        let first = self.inputs.iter().find(|input| input.shape.len() > 1).map(|own| own.shape[0]);
        let is_shared = |size: &usize| {
            states().all(|StateInput { input, grows }| {
                input.shape.first() == Some(size) && grows.is_none_or(|growth| growth.axis > 0)
            })
        };
        named.or(first.filter(is_shared))
    }
}
