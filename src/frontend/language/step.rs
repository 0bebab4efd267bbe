//! A decoder's step, whose sizes are still open.
//!
//! Exporters name their dimensions as they please. What an open size means follows from the role of
//! its input instead: that of the token ids counts new tokens, that of a cache its entries, and so on.

use super::blocks::Blocks;
use super::dataflow::dependents;
use super::last_scores::scoring_layer;
use super::{branch_switch, fix_masks, read_unsized};
use crate::frontend::numerics::RealModel;
use crate::frontend::state_names::{self, StateNames};
use crate::frontend::{LoadOptions, Model, load};
use crate::graph::{Graph, StatePair};
use crate::tokens::{LOGITS, Signature, StateInput, is_context};
use pimc_base::error::Context;
use pimc_base::limits::checked_elements;
use pimc_base::tensor::Input;
use pimc_base::{Result, unsupported, usage};
use pimc_bundle::{Role, Roles};
use pimc_onnx::{NodeExt, Onnx};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The rows of an embedding that the checks of a load look up.
const ROWS_TRIED: usize = 8;

/// The file of a decoder that takes its cache, and gives it back longer.
#[derive(Clone)]
pub struct StepFile {
    pub path: PathBuf,
    onnx: Onnx,
    pairs: Vec<StateNames>,
    roles: Roles,
    /// The input with the ids.
    tokens: Input,
}

/// The values of a step's open sizes.
#[derive(Debug, Clone, Copy)]
pub struct StepSizes {
    pub sequences: usize,
    /// The tokens that it takes of each.
    pub tokens: usize,
    /// The entries of a cache.
    pub cached: usize,
    /// The positions of an encoder's results.
    pub source: usize,
}

impl StepFile {
    pub fn read(path: &Path, options: &LoadOptions) -> Result<Self> {
        let onnx = read_unsized(path, options)?;
        Self::new(path, onnx, options).at(|| path.display().to_string())
    }

    fn new(path: &Path, mut onnx: Onnx, options: &LoadOptions) -> Result<Self> {
        if let Some(switch) = branch_switch(&onnx) {
            onnx.fix_inputs(&[(&*switch, 1.0)].into())?;
        }
        let pairs = state_pairs(&onnx, options)?;
        let symbols = onnx.inputs.iter().flat_map(|input| input.symbols.iter().flatten());
        let symbols = BTreeSet::from_iter(symbols);
        if let Some(name) = options.dims.keys().find(|name| !symbols.contains(name)) {
            usage!("--dim names {name:?}, but the model's symbolic dimensions are {symbols:?}");
        }
        let is_given = |name: &String| options.input_values.iter().any(|(own, _)| own == name);
        let mut signature = Signature { inputs: Vec::new(), states: Vec::new(), counter: None };
        for input in onnx.inputs.iter().filter(|input| !is_given(&input.name)).cloned() {
            if pairs.iter().any(|pair| pair.input == input.name) {
                signature.states.push(StateInput { input, grows: None });
            } else {
                signature.inputs.push(input);
            }
        }
        let roles = signature.guess_roles();
        let tokens = signature.inputs.iter().find(|input| roles[&input.name] == Role::Token);
        let Some(tokens) = tokens.cloned() else {
            let names = Vec::from_iter(roles.keys());
            unsupported!("none of the inputs {names:?} takes token ids");
        };
        Ok(Self { path: path.into(), onnx, pairs, roles, tokens })
    }

    /// Whether a step may take several tokens of a sequence.
    pub fn takes_chunks(&self) -> bool {
        self.tokens.symbols.last().is_some_and(Option::is_some)
    }

    /// Whether a load may ask for [`LoadOptions::last_scores`].
    pub fn can_keep_last_scores(&self) -> bool {
        scoring_layer(&self.onnx).is_some()
    }

    /// The inputs that come from an encoder, less its masks.
    pub fn context(&self) -> Vec<&str> {
        let names = self.roles.iter().filter(|(_, role)| **role == Role::Context);
        names.map(|(name, _)| &**name).filter(|name| !name.contains("mask")).collect()
    }

    /// Whether this names the length of its caches.
    pub fn counts_entries(&self, symbol: &str) -> bool {
        let mut states = self
            .onnx
            .inputs
            .iter()
            .filter(|own| self.pairs.iter().any(|pair| pair.input == own.name));
        self.tokens.symbol(0) != Some(symbol)
            && states.any(|state| state.symbols.iter().flatten().any(|own| own == symbol))
    }

    /// The elements of all its constants.
    pub fn weights(&self) -> usize {
        self.onnx.constants.values().map(|constant| constant.elements()).sum()
    }

    pub fn blocks(&self) -> Option<Blocks> {
        Blocks::find(&self.onnx, &self.tokens.name, &self.pairs)
    }

    /// With only the first `count` of its blocks, if the others can be left out.
    pub fn shortened(&self, blocks: &Blocks, count: usize) -> Result<Option<Self>> {
        Ok(blocks.shortened(&self.onnx, count)?.map(|onnx| {
            let mut pairs = self.pairs.clone();
            pairs.retain(|pair| onnx.outputs.contains(&pair.output));
            Self { onnx, pairs, ..self.clone() }
        }))
    }

    /// Keeps only the first rows of the embedding, for a model that is never given a real token. It
    /// is the host's, so no cost depends on it, and it may be a quarter of all weights.
    pub fn drop_embedding(&mut self) {
        let ids = dependents(&self.onnx, [&*self.tokens.name]);
        let mut look_ups = self.onnx.nodes.iter().enumerate().filter(|(_, node)| {
            node.is("Gather") && node.int("axis").unwrap_or(0) == 0 && ids.contains(&*node.input[1])
        });
        let Some((at, node)) = look_ups.next() else { return };
        let Some(mut table) = self.onnx.constants.get(&node.input[0]).cloned() else { return };
        let Some(rows) = table.shape.first_mut().filter(|rows| **rows > ROWS_TRIED) else { return };
        table.bytes.truncate(table.bytes.len() / *rows * ROWS_TRIED);
        *rows = ROWS_TRIED;
        let name = format!("{}.first_rows", node.input[0]);
        self.onnx.constants.insert(name.clone(), table);
        self.onnx.nodes[at].input[0] = name;
    }

    pub fn load(&self, sizes: StepSizes, options: &LoadOptions) -> Result<Model> {
        let load = || {
            let options = &options.with_text_tokenized(&self.path)?;
            let onnx = self.sized(sizes, options)?;
            let state = self.pairs.iter().map(|pair| (pair.input.clone(), pair.output.clone()));
            let options =
                LoadOptions { state: state.collect(), auto_state: false, ..options.clone() };
            load::from_file(&self.path, onnx, &options, Vec::new())
        };
        load().at(|| self.path.display().to_string())
    }

    /// Its graph and its state, which is enough to count crossbars, and far quicker than a load.
    pub fn outline(
        &self,
        sizes: StepSizes,
        options: &LoadOptions,
    ) -> Result<(Graph, Vec<StatePair>)> {
        let options = &LoadOptions { calibration: None, ..options.clone() };
        let settings = load::import_options(options, &self.pairs);
        let real =
            self.sized(sizes, options).and_then(|onnx| RealModel::new(&onnx, settings, options));
        let imported = real.at(|| self.path.display().to_string())?.imported;
        Ok((imported.graph, imported.state))
    }

    /// The file, and the flags with which another command loads the same model from it.
    pub fn command(&self, sizes: StepSizes, options: &LoadOptions) -> Result<Vec<String>> {
        let mut flags = vec![self.path.display().to_string(), "--state".into(), "auto".into()];
        for (input, output) in &options.state {
            flags.extend(["--state".into(), format!("{input}={output}")]);
        }
        for (name, fixed) in &self.sized(sizes, options)?.fixed_inputs {
            flags.extend(["--input-value".into(), format!("{name}={}", fixed.value)]);
        }
        let mut dims = BTreeMap::new();
        for input in &self.onnx.inputs {
            let shape = self.shape(input, sizes, options);
            let symbols = input.symbols.iter().zip(shape);
            dims.extend(symbols.filter_map(|(symbol, size)| Some((symbol.as_ref()?, size))));
        }
        // A formula of the others follows from them.
        let is_formula = |text: &str| {
            text.contains(' ') && dims.keys().any(|own| **own != text && text.contains(&**own))
        };
        for (symbol, size) in dims.iter().filter(|(own, _)| !own.is_empty() && !is_formula(own)) {
            flags.extend(["--dim".into(), format!("{symbol}={size}")]);
        }
        flags.extend(options.last_scores.then(|| "--last-scores".into()));
        Ok(flags)
    }

    fn sized(&self, sizes: StepSizes, options: &LoadOptions) -> Result<Onnx> {
        let mut onnx = self.onnx.clone();
        for input in &mut onnx.inputs {
            input.shape = self.shape(input, sizes, options);
            checked_elements(&input.shape).at(|| format!("input {:?}", input.name))?;
        }
        let given = self.shape(&self.tokens, sizes, options).iter().product::<usize>();
        if given != sizes.sequences * sizes.tokens {
            usage!(
                "the file fixes the shape of {} as {:?}, so it cannot take {} tokens at once; export \
                 it with open sizes",
                self.tokens.name,
                self.tokens.shape,
                sizes.sequences * sizes.tokens
            );
        }
        for (name, _) in &options.input_values {
            if onnx.inputs.iter().all(|input| input.name != *name) {
                usage!("--input-value names {name:?}, which is no input that is left to give");
            }
        }
        onnx.fix_inputs(&options.input_values.iter().map(|(name, own)| (&**name, *own)).collect())?;
        fix_masks(&mut onnx, is_context)?;
        Ok(onnx)
    }

    fn shape(&self, input: &Input, sizes: StepSizes, options: &LoadOptions) -> Vec<usize> {
        let batch = self.tokens.symbol(0).filter(|_| self.tokens.shape.len() > 1);
        let last_open = input.symbols.iter().rposition(Option::is_some);
        let size = |(axis, &fixed): (usize, &usize)| {
            let Some(symbol) = input.symbol(axis) else { return fixed };
            let is_batch = if symbol.is_empty() {
                axis == 0 && input.shape.len() > 1
            } else {
                Some(symbol) == batch
            };
            match self.roles.get(&input.name) {
                _ if let Some(&given) = options.dims.get(symbol) => given,
                _ if is_batch => sizes.sequences,
                Some(Role::Context) => sizes.source,
                Some(Role::Mask(_)) if Some(axis) == last_open => sizes.cached + sizes.tokens,
                Some(_) => sizes.tokens,
                None => sizes.cached,
            }
        };
        input.shape.iter().enumerate().map(size).collect()
    }
}

fn state_pairs(onnx: &Onnx, options: &LoadOptions) -> Result<Vec<StateNames>> {
    let pairs = state_names::named_and_guessed(onnx, options)?.concat();
    if pairs.is_empty() {
        unsupported!(
            "it takes no cache, so each token would need the whole text again; export it with a \
             task that ends in -with-past, or name its state with --state INPUT=OUTPUT"
        );
    }
    let others = onnx.outputs.iter().filter(|name| pairs.iter().all(|pair| pair.output != **name));
    let others = Vec::from_iter(others);
    if others.len() != 1 && !others.iter().any(|name| *name == LOGITS) {
        unsupported!("it has no output named {LOGITS}, but {others:?}");
    }
    Ok(pairs)
}
