//! Flags together with the words that give them, so that they can be passed on and shown.

use crate::{Error, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use std::ffi::{OsStr, OsString};

/// A group of flags that remembers how it was typed. A flag added to `T` needs nothing here.
pub struct Typed<T> {
    pub flags: T,
    matches: ArgMatches,
}

impl<T: Args> Typed<T> {
    /// Where a flag that takes one value is given twice, the later one holds.
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let command = command::<T>().no_binary_name(true).args_override_self(true);
        let matches = command.try_get_matches_from(words).map_err(usage)?;
        Self::from_arg_matches(&matches).map_err(usage)
    }

    /// Arguments that give the same flags again. Defaults are left out.
    pub fn words(&self) -> Vec<OsString> {
        self.words_of::<T>()
    }

    /// The same for a group of flags within `T`.
    pub fn words_of<Part: Args>(&self) -> Vec<OsString> {
        command::<Part>().get_arguments().flat_map(|arg| self.words_for(arg)).collect()
    }

    fn words_for(&self, arg: &Arg) -> Vec<OsString> {
        let id = arg.get_id().as_str();
        let is_given = self.matches.value_source(id) == Some(ValueSource::CommandLine);
        let Some(name) = arg.get_long().filter(|_| is_given) else { return Vec::new() };
        if !arg.get_action().takes_values() {
            return vec![format!("--{name}").into()];
        }
        let spell = |value| match arg.is_require_equals_set() {
            true => vec![joined(name, value)],
            false => flag(name, value),
        };
        self.matches.get_raw(id).into_iter().flatten().flat_map(spell).collect()
    }
}

/// `--name value`, as one word where the value could be taken for a flag.
pub fn flag(name: &str, value: impl AsRef<OsStr>) -> Vec<OsString> {
    let value = value.as_ref();
    if value.as_encoded_bytes().starts_with(b"-") {
        vec![joined(name, value)]
    } else {
        vec![format!("--{name}").into(), value.into()]
    }
}

fn joined(name: &str, value: &OsStr) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}

fn command<T: Args>() -> Command {
    T::augment_args(Command::new("pimc").disable_help_flag(true))
}

/// clap's first paragraph. The rest is the usage of a command that the user never sees.
fn usage(error: clap::Error) -> Error {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    Error::Usage(cause.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl<T: Args> FromArgMatches for Typed<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { flags: T::from_arg_matches(matches)?, matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.matches = matches.clone();
        self.flags.update_from_arg_matches(matches)
    }
}

impl<T: Args> Args for Typed<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::flags::CompileFlags;

    fn retyped(line: &str) -> String {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let words = Typed::<CompileFlags>::parse(&words).unwrap().words();
        words.join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    fn every_kind_of_flag_is_given_again() {
        for (typed, again) in [
            ("--verify", "--verify"),
            ("--random-weights", "--random-weights=0"),
            ("--cores=4 --cores 9", "--cores 9"),
            ("--dim a=1 --dim=-b=2", "--dim a=1 --dim=-b=2"),
            ("--without placement,pipelining", "--without placement --without pipelining"),
        ] {
            assert_eq!(retyped(typed), again);
        }
    }
}
