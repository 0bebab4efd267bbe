//! Which of a model's outputs become its inputs again.
//!
//! `--state` names the pairs, or asks for a guess. ONNX has no mark for state, but exporters follow
//! a few habits: `past_key_values.0.key` and `present.0.key`, `h0` and `hn`, `x` and `new_x`. So
//! each name is cut into words, the words that only say "in" or "out" are dropped, and what is left
//! is compared, by rules from the strictest to the loosest.

use super::LoadOptions;
use pimc_base::tensor::Input;
use pimc_base::text::counted;
use pimc_base::{Result, usage};
use pimc_onnx::Onnx;

/// One of these shows that a tensor is a state. Without one, `x_in` and `x_out` are no pair.
const STATE_WORDS: &str =
    "past present h c hx cx hidden cell state states cache caches cached mem mems memory";
const INPUT_MARKS: &str = "past in input initial init prev previous old";
const OUTPUT_MARKS: &str = "present out output new next final last updated n y";
/// Beside other state, `x` and `new_x` are a pair whatever `x` is. WeNet writes `r_x`.
const RENEWAL_MARKS: &str = "new next updated r";

/// How many pairs a notice names.
const LISTED: usize = 128;

/// An input, and the output that becomes it for the next sample.
#[derive(Debug, Clone, PartialEq)]
pub struct StateNames {
    pub input: String,
    pub output: String,
}

/// The pairs that the options name, and under `auto_state` those that the model's names suggest.
pub fn pairs(
    onnx: &Onnx,
    options: &LoadOptions,
    notices: &mut Vec<String>,
) -> Result<Vec<StateNames>> {
    let [mut pairs, guessed] = named_and_guessed(onnx, options)?;
    if options.auto_state {
        if guessed.is_empty() && pairs.is_empty() {
            usage!(
                "--state auto finds no input and output with names such as past and present, or h0 \
                 and hn; name the pairs with --state INPUT=OUTPUT. The inputs are {:?}, and the \
                 outputs {:?}",
                input_names(onnx),
                onnx.outputs
            );
        }
        if !guessed.is_empty() {
            notices.push(listing(&guessed));
        }
        pairs.extend(guessed);
    } else if pairs.is_empty() {
        notices.extend(hint(onnx, &guessed));
    }
    pairs.iter().try_for_each(|pair| require_elements(onnx, &pair.input))?;
    Ok(pairs)
}

/// The pairs that the options name, and the others that the model's names suggest.
pub fn named_and_guessed(onnx: &Onnx, options: &LoadOptions) -> Result<[Vec<StateNames>; 2]> {
    let mut pairs = Vec::new();
    for (input, output) in &options.state {
        let pair = StateNames { input: input.clone(), output: output.clone() };
        check(onnx, &pair, &pairs)?;
        pairs.push(pair);
    }
    let mut guessed = guess(&input_names(onnx), &onnx.outputs);
    guessed.retain(|pair| !pairs.iter().any(|given| given.shares_a_name(pair)));
    Ok([pairs, guessed])
}

impl StateNames {
    fn shares_a_name(&self, other: &Self) -> bool {
        self.input == other.input || self.output == other.output
    }
}

fn check(
    onnx: &Onnx,
    pair @ StateNames { input, output }: &StateNames,
    earlier: &[StateNames],
) -> Result<()> {
    let inputs = input_names(onnx);
    if !inputs.contains(&input) {
        let is_swapped = inputs.contains(&output) && onnx.outputs.contains(input);
        let advice = if is_swapped { "; put the input first" } else { "" };
        usage!("--state names the input {input:?}, but the model's inputs are {inputs:?}{advice}");
    } else if !onnx.outputs.contains(output) {
        let outputs = &onnx.outputs;
        usage!("--state names the output {output:?}, but the model's outputs are {outputs:?}");
    } else if earlier.iter().any(|other| other.shares_a_name(pair)) {
        usage!("--state has {input:?} or {output:?} in two pairs; name each once");
    }
    Ok(())
}

fn require_elements(onnx: &Onnx, name: &str) -> Result<()> {
    match empty_input(onnx, name) {
        Some(input) => usage!(
            "the state {name:?} has the shape {:?}, which holds nothing; give the cache a length \
             with --dim, or leave out --state for a prefill",
            input.shape
        ),
        None => Ok(()),
    }
}

fn empty_input<'a>(onnx: &'a Onnx, name: &str) -> Option<&'a Input> {
    onnx.inputs.iter().find(|input| input.name == name && input.shape.contains(&0))
}

fn input_names(onnx: &Onnx) -> Vec<&String> {
    onnx.inputs.iter().map(|input| &input.name).collect()
}

/// The notice of what was guessed.
fn listing(pairs: &[StateNames]) -> String {
    let named = pairs.iter().take(LISTED).map(|pair| format!("{}={}", pair.input, pair.output));
    let more = (pairs.len() > LISTED).then(|| format!("and {} more", pairs.len() - LISTED));
    let named = Vec::from_iter(named.chain(more)).join(", ");
    format!("--state auto finds {}: {named}", counted(pairs.len(), "pair"))
}

/// A notice that suggests `--state auto`, for a decoder with a cache. A prefill has an empty cache,
/// and gets none.
fn hint(onnx: &Onnx, guessed: &[StateNames]) -> Option<String> {
    let is_cache = |pair: &&StateNames| {
        words(&pair.input).contains(&"past".into()) && empty_input(onnx, &pair.input).is_none()
    };
    let StateNames { input, output } = guessed.iter().find(is_cache)?;
    Some(format!(
        "{input} and {output} look like a decoder's cache, which each token will read and write \
         whole; --state auto keeps it on the chip"
    ))
}

/// An input and an output pair up if each is the other's only match.
fn guess(inputs: &[&String], outputs: &[String]) -> Vec<StateNames> {
    let mut inputs = Vec::from_iter(inputs.iter().map(|name| Stem::new(name, INPUT_MARKS)));
    inputs.retain(|input| !is_encoders_result(input.name));
    let mut outputs = Vec::from_iter(outputs.iter().map(|name| Stem::new(name, OUTPUT_MARKS)));
    let mut pairs = Vec::new();
    for matches in [Stem::is_same, Stem::is_start_of, Stem::is_same_unmarked, Stem::is_renewed_as] {
        inputs.retain(|input| pairs.iter().all(|pair: &StateNames| pair.input != input.name));
        outputs.retain(|output| pairs.iter().all(|pair| pair.output != output.name));
        for input in &inputs {
            if let [output] =
                Vec::from_iter(outputs.iter().filter(|output| matches(input, output)))[..]
                && inputs.iter().filter(|other| matches(other, output)).count() == 1
            {
                pairs.push(StateNames { input: input.name.into(), output: output.name.into() });
            }
        }
    }
    let has_state = pairs.iter().any(|pair| Stem::new(&pair.input, INPUT_MARKS).is_state);
    if has_state { pairs } else { Vec::new() }
}

/// Optimum lists the keys and values of cross-attention among the past, but no step makes them anew.
pub fn is_encoders_result(name: &str) -> bool {
    let words = words(name);
    words.contains(&"past".into()) && words.iter().any(|word| is_in("encoder cross", word))
}

/// A name without the words that say which side it is on.
struct Stem<'a> {
    name: &'a str,
    words: Vec<String>,
    is_state: bool,
}

impl<'a> Stem<'a> {
    fn new(name: &'a str, marks: &str) -> Self {
        let mut words = words(name);
        // Optimum calls a cache `past_key_values` on the way in, and only `present` on the way out.
        if let Some(at) = words.windows(2).position(|two| two == ["key", "values"]) {
            words.drain(at..at + 2);
        }
        let is_state = words.iter().any(|word| is_in(STATE_WORDS, word));
        words.retain(|word| !is_in(marks, word));
        Self { name, words, is_state }
    }

    fn is_same(&self, output: &Self) -> bool {
        self.is_state && output.is_state && self.words == output.words
    }

    /// As `h0` is of `hn` and of `h1`.
    fn is_start_of(&self, output: &Self) -> bool {
        let own = self.words.strip_suffix(&["0".into()]);
        let theirs = output.words.strip_suffix(&["1".into()]).unwrap_or(&output.words);
        self.is_state && output.is_state && own == Some(theirs)
    }

    /// A mark may also be an ordinary word of both names, as in `in_last_cache` and `out_last_cache`.
    fn is_same_unmarked(&self, output: &Self) -> bool {
        let own = self.words.iter().filter(|word| !is_in(OUTPUT_MARKS, word));
        let theirs = output.words.iter().filter(|word| !is_in(INPUT_MARKS, word));
        self.is_state && output.is_state && own.eq(theirs)
    }

    /// As `x` is renewed as `new_x`.
    fn is_renewed_as(&self, output: &Self) -> bool {
        let own = words(self.name);
        let theirs = words(output.name);
        let is_added = |at: usize| {
            is_in(RENEWAL_MARKS, &theirs[at]) && [&theirs[..at], &theirs[at + 1..]].concat() == own
        };
        (0..theirs.len()).any(is_added)
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Runs of letters and of digits, in lower case. `hn` is two words.
fn words(name: &str) -> Vec<String> {
    let letters = Vec::from_iter(name.to_lowercase().chars());
    let runs = letters.chunk_by(|a, b| {
        a.is_alphabetic() && b.is_alphabetic() || a.is_numeric() && b.is_numeric()
    });
    let split = |word: String| match word.strip_suffix('n') {
        Some(stem) if is_in(STATE_WORDS, stem) => {
            vec![stem.into(), "n".into()]
        }
        _ => vec![word],
    };
    runs.filter(|run| run[0].is_alphanumeric()).map(String::from_iter).flat_map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guessed(inputs: &str, outputs: &str) -> Vec<String> {
        let [inputs, outputs] =
            [inputs, outputs].map(|all| Vec::from_iter(all.split(' ').map(String::from)));
        let pairs = guess(&Vec::from_iter(&inputs), &outputs);
        pairs.iter().map(|pair| format!("{}={}", pair.input, pair.output)).collect()
    }

    #[test]
    fn each_habit_of_exporters_pairs_up() {
        let cache = guessed("ids past_key_values.0.key", "logits present.0.key");
        assert_eq!(cache, ["past_key_values.0.key=present.0.key"]);
        assert_eq!(guessed("x h0 c0", "y cn hn"), ["h0=hn", "c0=cn"]);
        assert_eq!(
            guessed("state offset", "new_offset state_out"),
            ["state=state_out", "offset=new_offset"]
        );
    }

    #[test]
    fn names_that_show_no_state_or_no_single_partner_do_not() {
        assert!(guessed("x_in", "x_out").is_empty());
        assert!(guessed("x", "new_x").is_empty());
        assert!(guessed("cache_in", "cache_out cache_final").is_empty());
    }
}
