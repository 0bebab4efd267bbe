//! Texts, through the model's tokenizer and its chat template.

use super::*;
use serde_json::json;

fn with_tokenizer() -> Sandbox {
    let sandbox = with_decoder(1);
    add_tokenizer(&sandbox);
    sandbox
}

/// Its words are `w0` to `w23`.
pub fn add_tokenizer(sandbox: &Sandbox) {
    let vocabulary = serde_json::Map::from_iter((0..WORDS).map(|id| (format!("w{id}"), json!(id))));
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "normalizer": null, "post_processor": null, "decoder": null,
        "truncation": null, "padding": null, "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    });
    sandbox.write("lm/tokenizer.json", tokenizer.to_string());
}

#[test]
fn a_text_gives_what_its_ids_do() {
    let sandbox = with_tokenizer();
    let wanted = generate(&sandbox, "--prompt 3,17,8 --tokens 3");
    let words = Vec::from_iter(tokens(&wanted).iter().map(|id| format!("w{id}"))).join(" ");
    assert_eq!(wanted["text"], words);
    let printed = sandbox.pimc(&["generate", "lm", "--text", "w3 w17 w8", "--tokens", "3"]).ok();
    assert!(printed.starts_with(&format!("{words}\n")), "{printed}");
    assert!(["first token", "tokens/s", "a token, at"].iter().all(|fact| printed.contains(fact)));
    sandbox.write("prompt.txt", "\u{feff}w3 w17\r\nw8");
    assert_eq!(generate(&sandbox, "--input prompt.txt --tokens 3")["text"], words);
}

#[test]
fn a_chat_is_wrapped_in_the_models_template() {
    let sandbox = with_tokenizer();
    sandbox.line("generate lm --text w17 --chat").fails(2, "needs a chat_template.jinja");
    let template = "{{ bos_token }}{% for turn in messages %} {{ turn['content'].strip() }}{% endfor %}\
        {% if add_generation_prompt %} w8{% endif %}";
    let config = json!({"chat_template": template, "bos_token": {"content": "w3"}});
    sandbox.write("lm/tokenizer_config.json", config.to_string());
    let wanted = tokens(&generate(&sandbox, "--prompt 3,17,8 --tokens 4"));
    assert_eq!(tokens(&generate(&sandbox, "--text w17 --chat --tokens 4")), wanted);

    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    sandbox.write("lm/chat_template.jinja", endless);
    sandbox.line("generate lm --text w17 --chat").fails(3, "chat template");
}
