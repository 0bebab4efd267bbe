//! Wraps a user's turn in the model's chat template.

use super::checkpoint::Checkpoint;
use minijinja::{Environment, ErrorKind, context};
use pimc_base::{Error, Result, encoding, usage};
use serde_json::Value;

const TEMPLATE_FILE: &str = "chat_template.jinja";
const CONFIG_FILE: &str = "tokenizer_config.json";
/// A template is a program, and may never end.
const MOST_STEPS: u64 = 1_000_000;

/// The text up to where the model's answer begins.
pub fn wrapped(checkpoint: &Checkpoint, turn: &str) -> Result<String> {
    let config: Value = checkpoint.json(CONFIG_FILE)?.unwrap_or_default();
    let mut named = config["chat_template"].as_array().into_iter().flatten();
    let usual = named.find(|own| own["name"] == "default").map(|own| &own["template"]);
    let inline = usual.unwrap_or(&config["chat_template"]).as_str();
    let template = match (checkpoint.file(TEMPLATE_FILE), inline) {
        (Some(path), _) => encoding::read_text(&path).map_err(|cause| Error::io(&path, cause))?,
        (None, Some(text)) => text.into(),
        (None, None) => usage!("--chat needs a {TEMPLATE_FILE}, or a template in {CONFIG_FILE}"),
    };
    let token = |key: &str| config[key].as_str().or(config[key]["content"].as_str()).unwrap_or("");

    // As `transformers` sets Jinja up.
    let mut jinja = Environment::new();
    let syntax =
        minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    jinja.set_syntax(syntax.map_err(unusable)?);
    jinja.set_fuel(Some(MOST_STEPS));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |text: String| -> Result<(), _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, text))
    });
    let values = context! {
        messages => vec![context! { role => "user", content => turn }],
        add_generation_prompt => true,
        bos_token => token("bos_token"),
        eos_token => token("eos_token"),
        pad_token => token("pad_token"),
    };
    jinja.render_str(&template, values).map_err(unusable)
}

fn unusable(cause: minijinja::Error) -> Error {
    Error::Invalid(format!("the model's chat template: {cause}"))
}
