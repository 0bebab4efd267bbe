//! Flags together with the words that give them, so that they can be added to and shown.

use super::repeats::{self, Assignment};
use crate::files::Input;
use crate::study::flag_words;
use crate::{Error, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use std::any::TypeId;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// A group of flags that remembers how it was typed. A flag added to `T` needs nothing here.
pub struct Typed<T> {
    pub flags: T,
    matches: ArgMatches,
}

impl<T: Args> Typed<T> {
    /// Where a flag that takes one value is given twice, the later one holds.
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let matches = parser::<T>().try_get_matches_from(words).map_err(usage)?;
        Self::from_arg_matches(&matches).map_err(usage)
    }

    /// Arguments that give the same flags again. Defaults are left out.
    pub fn words(&self) -> Vec<OsString> {
        self.words_of::<T>()
    }

    /// The same for a group of flags within `T`.
    pub fn words_of<Part: Args>(&self) -> Vec<OsString> {
        self.spelled::<Part>(|_, value| Some(value.into()))
    }

    /// The files that the flags name, all of which must be ones that are read.
    pub fn inputs(&self) -> Vec<Input> {
        let command = command::<T>();
        let of_flag = |arg: &Arg| {
            let input = |path: &OsStr| match arg.get_long() {
                Some("chip") => Input::chip(path.as_ref()),
                _ => Some(Input::plain(path)),
            };
            Vec::from_iter(self.values(arg).flat_map(input))
        };
        command.get_arguments().filter(|arg| takes_path(arg)).flat_map(of_flag).collect()
    }

    /// Refuses words, which may be only some of `T`'s, in which a name has two values.
    pub fn refuse_repeats(words: &[OsString]) -> Result<()> {
        let command = parser::<T>().ignore_errors(true);
        repeats::refuse(&command, &command.clone().try_get_matches_from(words).map_err(usage)?)
    }

    /// Of the values that a flag such as `--dim` gives one name, keeps the last.
    pub fn overridden(&self) -> Result<Self> {
        Self::parse(&self.spelled::<T>(|arg, value| {
            let target = |text| Some(Assignment::of(arg, text)?.target);
            let Some(own) = target(value) else { return Some(value.into()) };
            let last = self.values(arg).rfind(|&other| target(other).as_ref() == Some(&own))?;
            std::ptr::eq(last, value).then(|| value.into())
        }))
    }

    /// The words of some flags. `edit` gives each value to be spelled, or `None` to leave it out.
    fn spelled<Part: Args>(
        &self,
        edit: impl Fn(&Arg, &OsStr) -> Option<OsString>,
    ) -> Vec<OsString> {
        let mut words = Vec::new();
        for arg in command::<Part>().get_arguments().filter(|arg| self.is_given(arg)) {
            let Some(name) = arg.get_long() else { continue };
            if !arg.get_action().takes_values() {
                words.push(format!("--{name}").into());
                continue;
            }
            for value in self.values(arg).flat_map(|value| edit(arg, value)) {
                if arg.is_require_equals_set() {
                    words.push(joined(name, &value));
                } else {
                    words.extend(flag_words(name, value));
                }
            }
        }
        words
    }

    fn is_given(&self, arg: &Arg) -> bool {
        self.matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
    }

    fn values(&self, arg: &Arg) -> impl DoubleEndedIterator<Item = &OsStr> + use<'_, T> {
        self.matches.get_raw(arg.get_id().as_str()).into_iter().flatten()
    }
}

/// Whether the value of this flag names a file.
pub fn takes_path(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

fn joined(name: &str, value: &OsStr) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}

fn command<T: Args>() -> Command {
    T::augment_args(Command::new("pimc").disable_help_flag(true))
}

fn parser<T: Args>() -> Command {
    command::<T>().no_binary_name(true).args_override_self(true)
}

/// clap's first paragraph. The rest is the usage of a command that the user never sees.
pub fn usage(error: clap::Error) -> Error {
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
    use crate::commands::flags::CompileFlags;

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
