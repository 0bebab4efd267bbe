//! The commands' flags, as data.

use clap::{Arg, ArgAction};
use pyo3::prelude::*;
use serde_json::{Map, Value, json};

/// JSON: for each command, a list of the fields of `_flags.Flag`.
#[pyfunction]
pub fn flags() -> String {
    let grammar = pimc::commands::grammar();
    let of_command = |command: &clap::Command| {
        (command.get_name().to_owned(), command.get_arguments().filter_map(flag).collect())
    };
    Value::from(Map::from_iter(grammar.get_subcommands().map(of_command))).to_string()
}

fn flag(arg: &Arg) -> Option<Value> {
    let is_switch = !arg.get_action().takes_values();
    let choices = if is_switch { Vec::new() } else { arg.get_possible_values() };
    Some(json!({
        "name": arg.get_long()?,
        "help": arg.get_help().map(ToString::to_string).unwrap_or_default(),
        "default": arg.get_default_values().first().map(|value| value.to_string_lossy()),
        "choices": Vec::from_iter(choices.iter().map(|choice| choice.get_name())),
        "is_switch": is_switch,
        "needs_value": !is_switch && arg.get_num_args().is_none_or(|count| count.min_values() > 0),
        "is_repeated": matches!(arg.get_action(), ArgAction::Append),
        "is_path": pimc::commands::takes_path(arg),
    }))
}
