//! Flags of the form `--flag NAME=VALUE`, which may be repeated, but give each name one value.

use crate::{Chip, Error, Result};
use clap::{Arg, ArgMatches, Command};
use std::collections::BTreeMap;
use std::ffi::OsStr;

/// Flags that are short for a key of `--set`.
const SHORTHANDS: [(&str, &str); 4] = [
    ("cores", "core_cnt"),
    ("xbar", "xbar_size"),
    ("xbars-per-core", "xbar_array_count"),
    ("local-memory", "local_memory_config.memory_size"),
];

/// What one value of a flag sets.
pub struct Assignment<'a> {
    /// The flag and the name, the same however the name is spelled.
    pub target: (&'a str, String),
    value: &'a str,
}

/// Refuses a name that has two values, in the command or in its subcommand.
pub fn refuse(command: &Command, matches: &ArgMatches) -> Result<()> {
    if let Some((name, own)) = matches.subcommand() {
        return command.find_subcommand(name).map_or(Ok(()), |command| refuse(command, own));
    }
    let mut seen = BTreeMap::new();
    for arg in command.get_arguments() {
        for text in matches.get_raw(arg.get_id().as_str()).into_iter().flatten() {
            let Some(Assignment { target, value }) = Assignment::of(arg, text) else { continue };
            let flag = arg.get_long().unwrap_or_default();
            let given = format!("--{flag} {}", text.display());
            match seen.insert(target, (value, given.clone())) {
                Some((other, earlier)) if other != value => {
                    return Err(contradiction(&earlier, &given));
                }
                _ => {}
            }
        }
    }
    refuse_shorthands(command, matches, |key| seen.get(&("set", key)).map(|(_, given)| given))
}

fn refuse_shorthands<'a>(
    command: &Command,
    matches: &ArgMatches,
    setting: impl Fn(String) -> Option<&'a String>,
) -> Result<()> {
    for (flag, key) in SHORTHANDS {
        let arg = command.get_arguments().find(|arg| arg.get_long() == Some(flag));
        let given = arg.and_then(|arg| matches.get_raw(arg.get_id().as_str()));
        for value in given.into_iter().flatten().map(OsStr::to_string_lossy) {
            match setting(Chip::key_path(key)?) {
                Some(set) if !set.ends_with(&format!("={value}")) => {
                    return Err(contradiction(&format!("--{flag} {value}"), set));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn contradiction(first: &str, second: &str) -> Error {
    Error::Usage(format!("`{first}` and `{second}` give one thing two values; keep one"))
}

impl<'a> Assignment<'a> {
    /// `None` unless the flag's help shows an equals sign in its value, and `text` has one.
    pub fn of(arg: &'a Arg, text: &'a OsStr) -> Option<Self> {
        arg.get_value_names()?.iter().find(|form| form.contains('='))?;
        let flag = arg.get_long()?;
        let (name, value) = text.to_str()?.rsplit_once('=')?;
        let name = match flag {
            "set" => Chip::key_path(name).ok()?,
            _ => name.trim().into(),
        };
        Some(Self { target: (flag, name), value: value.trim() })
    }
}
