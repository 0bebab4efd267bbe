//! Text to token ids and back, by a model's `tokenizer.json`.

use pimc_base::{Error, Result, encoding};
use std::path::{Path, PathBuf};
use tokenizers::{DecodeOptions, EncodeOptions, Override};

pub const TOKENIZER_FILE: &str = "tokenizer.json";

pub struct Tokenizer {
    path: PathBuf,
    inner: tokenizers::Tokenizer,
}

impl Tokenizer {
    /// From a `tokenizer.json`, or a folder that has one.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(TOKENIZER_FILE) } else { path.into() };
        let text = encoding::read_text(&path).map_err(|cause| Error::io(&path, cause))?;
        let inner = tokenizers::from_str(&text).map_err(|cause| Error::io(&path, cause))?;
        Ok(Self { path, inner })
    }

    /// With the special tokens that the model expects around a text.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        self.encode_with(text, true)
    }

    /// For a text that spells out its special tokens, as a chat's does.
    pub fn encode_verbatim(&self, text: &str) -> Result<Vec<i64>> {
        self.encode_with(text, false)
    }

    /// Special tokens are left out.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let ids = Vec::from_iter(tokens.iter().filter_map(|&token| u32::try_from(token).ok()));
        let text = self.inner.decode(&ids, &DecodeOptions::default());
        text.map_err(|cause| Error::io(&self.path, cause))
    }

    fn encode_with(&self, text: &str, add_special_tokens: bool) -> Result<Vec<i64>> {
        // A file may keep the padding and the limit with which its model was trained.
        let mut options = EncodeOptions::default();
        options.add_special_tokens = add_special_tokens;
        options.padding = Override::Off;
        options.truncation = Override::Off;
        let encoded = self.inner.encode(text, &options).wait();
        let encoded = encoded.map_err(|cause| Error::io(&self.path, cause))?;
        Ok(encoded.iter().flat_map(|one| one.ids()).map(|&id| id.into()).collect())
    }
}
