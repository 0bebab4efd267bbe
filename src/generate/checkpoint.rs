//! The files of an exported model, and what its configuration says of tokens.

use pimc_base::{Error, Result, json, usage};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Of the step that takes a cache, the best first.
const STEP_FILES: [&str; 3] =
    ["model.onnx", "decoder_with_past_model.onnx", "decoder_model_merged.onnx"];
const FIRST_STEP_FILE: &str = "decoder_model.onnx";
const MERGED_FILE: &str = "decoder_model_merged.onnx";
const ENCODER_FILE: &str = "encoder_model.onnx";
/// Where a hub's repository keeps its ONNX files, below its configuration.
const SUBFOLDER: &str = "onnx";

pub struct Checkpoint {
    /// The file of the decoder's step.
    pub step: PathBuf,
    pub config: TokenConfig,
    /// Those that may hold its other files, the nearest first.
    folders: Vec<PathBuf>,
}

/// What `config.json` and `generation_config.json` say. The latter wins.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenConfig {
    pub eos_token_id: OneOrMore,
    pub bos_token_id: Option<i64>,
    pub decoder_start_token_id: Option<i64>,
    /// The first new token.
    pub forced_bos_token_id: Option<i64>,
    /// Positions that follow the start, each with its token. Whisper's language has none.
    pub forced_decoder_ids: Vec<(usize, Option<i64>)>,
    pub suppress_tokens: Vec<i64>,
    pub begin_suppress_tokens: Vec<i64>,
    pub language: Option<String>,
    pub task: Option<String>,
    pub lang_to_id: BTreeMap<String, i64>,
    pub task_to_id: BTreeMap<String, i64>,
    pub no_timestamps_token_id: Option<i64>,
    max_target_positions: Option<usize>,
    max_position_embeddings: Option<usize>,
    n_positions: Option<usize>,
    num_beams: Option<f64>,
    repetition_penalty: Option<f64>,
    no_repeat_ngram_size: Option<f64>,
    min_length: Option<f64>,
    min_new_tokens: Option<f64>,
    bad_words_ids: Vec<Value>,
    do_sample: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum OneOrMore {
    One(i64),
    More(Vec<i64>),
}

impl Checkpoint {
    /// `path` is a folder, or the step's file.
    pub fn find(path: &Path) -> Result<Self> {
        let step = if path.is_dir() { step_in(path)? } else { path.into() };
        let folder = step.parent().unwrap_or(Path::new(""));
        let above = folder.parent().filter(|_| folder.ends_with(SUBFOLDER));
        let folders = [Some(folder), above].into_iter().flatten().map(Into::into).collect();
        let mut checkpoint = Self { step, config: TokenConfig::default(), folders };
        let mut keys = Map::new();
        for name in ["config.json", "generation_config.json"] {
            let own: Map<String, Value> = checkpoint.json(name)?.unwrap_or_default();
            keys.extend(own.into_iter().filter(|(_, value)| !value.is_null()));
        }
        checkpoint.config = json::from_value(keys.into()).map_err(|cause| {
            Error::Invalid(format!("the configuration of {}: {cause}", path.display()))
        })?;
        Ok(checkpoint)
    }

    /// Its file of this name, if it has one.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let read = |path: PathBuf| {
            let bytes = std::fs::read(&path).map_err(|cause| Error::io(&path, cause))?;
            json::parse(&bytes).map_err(|cause| Error::io(&path, cause))
        };
        self.file(name).map(read).transpose()
    }

    pub fn encoder(&self) -> Result<PathBuf> {
        self.needed(&[ENCODER_FILE])
    }

    /// The file that makes the keys and values of cross-attention.
    pub fn first_step(&self) -> Result<PathBuf> {
        self.needed(&[FIRST_STEP_FILE, MERGED_FILE])
    }

    fn needed(&self, names: &[&str]) -> Result<PathBuf> {
        let Some(path) = names.iter().find_map(|name| self.file(name)) else {
            usage!(
                "{} attends to an encoder's results, and there is no {} beside it",
                self.step.display(),
                names.join(" or ")
            );
        };
        Ok(path)
    }
}

fn step_in(folder: &Path) -> Result<PathBuf> {
    let places = [folder.into(), folder.join(SUBFOLDER)];
    let mut paths =
        places.iter().flat_map(|place: &PathBuf| STEP_FILES.map(|name| place.join(name)));
    paths.find(|path| path.is_file()).ok_or_else(|| {
        Error::Invalid(format!(
            "{} has none of {}; export the model with `optimum-cli export onnx`, or name its file",
            folder.display(),
            STEP_FILES.join(", ")
        ))
    })
}

impl TokenConfig {
    /// The tokens that end a text.
    pub fn ends(&self) -> &[i64] {
        match &self.eos_token_id {
            OneOrMore::One(token) => std::slice::from_ref(token),
            OneOrMore::More(tokens) => tokens,
        }
    }

    /// How many positions the decoder was made for.
    pub fn positions(&self) -> Option<usize> {
        self.max_target_positions.or(self.max_position_embeddings).or(self.n_positions)
    }

    /// The settings by which `transformers` would choose other tokens.
    pub fn ignored(&self, samples: bool) -> Vec<&'static str> {
        let all = [
            ("num_beams", self.num_beams > Some(1.0)),
            ("repetition_penalty", self.repetition_penalty.is_some_and(|own| own != 1.0)),
            ("no_repeat_ngram_size", self.no_repeat_ngram_size > Some(0.0)),
            ("min_length", self.min_length > Some(0.0)),
            ("min_new_tokens", self.min_new_tokens > Some(0.0)),
            ("bad_words_ids", !self.bad_words_ids.is_empty()),
            ("do_sample", self.do_sample && !samples),
        ];
        all.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name).collect()
    }
}

impl Default for OneOrMore {
    fn default() -> Self {
        Self::More(Vec::new())
    }
}
