//! A chip's values by the dotted paths of their keys.

use super::config::{ChipConfig, ChipLinkConfig, LinksConfig};
use super::device::{DeviceConfig, WriteConfig};
use super::{Chip, check};
use crate::mesh::Interconnect;
use pimc_base::json::make_whole;
use pimc_base::{Error, Result};
use serde_json::{Value, json};

impl Chip {
    /// The same chip with one key of its file changed.
    ///
    /// `key` is a dotted path such as `core_config.rob_size`, or an ending that only one path has,
    /// such as `rob_size`. `value` is JSON; a string needs no quotes, and a pair may be `64x64`.
    /// On a physical chip, the figures that depend on a size follow it, unless they are set too.
    pub fn with_value(&self, key: &str, value: &str) -> Result<Self> {
        let path = resolve(key)?;
        let mut tree = json!(self.config);
        *slot(&mut tree, &path) = parse_value(value);
        let config = from_tree(tree, |_| {})
            .map_err(|cause| Error::Usage(format!("cannot set {key} to `{value}`: {cause}")))?;
        let mut chip = self.clone();
        chip.set_keys.insert(path.clone());
        match path.as_str() {
            "core_cnt" => chip.with_cores(config.core_cnt),
            "network_config.layout" if config != self.config => chip.with_layout(config),
            "network_config.net_config_file_path" => Err(Error::Usage(format!(
                "cannot set {key}; name the network table in a chip file and pass that to --chip"
            ))),
            // A file has this key twice, and the two must agree.
            "global_memory_switch_id" | "core_config.global_memory_switch_id" => {
                let id = if path.contains('.') {
                    config.core_config.global_memory_switch_id
                } else {
                    config.global_memory_switch_id
                };
                chip.edited(|old| {
                    old.global_memory_switch_id = id;
                    old.core_config.global_memory_switch_id = id;
                })
            }
            "network_config.bus_topology" => {
                check::topology(&config).map_err(Error::Usage)?;
                chip.edited(|old| *old = config)
            }
            _ => chip.edited(|old| *old = config),
        }
    }

    /// The whole dotted path of a key, however [`Self::with_value`] lets it be spelled.
    pub fn key_path(key: &str) -> Result<String> {
        resolve(key)
    }

    fn with_layout(&self, config: ChipConfig) -> Result<Self> {
        let mut chip = self.edited(|old| *old = config)?;
        let Some(cores) = chip.cores() else {
            return Err(Error::Usage("a layout needs a core count; give --cores too".into()));
        };
        if let Some([columns, rows]) = chip.config.network_config.layout
            && columns * rows < cores
        {
            return Err(Error::Usage(format!(
                "a {columns}x{rows} layout has no room for {cores} cores"
            )));
        }
        chip.network = Interconnect::by_rule(&chip.config);
        chip.note_new_table("the layout changes");
        Ok(chip)
    }
}

/// The value at a dotted path. Any optional section on the way is made.
pub fn slot<'a>(tree: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(tree, |section, key| &mut section[key])
}

/// Every key's path and value. Optional keys that are not set have null.
pub fn leaves(config: &ChipConfig) -> Vec<(String, Value)> {
    fn walk(path: String, value: Value, found: &mut Vec<(String, Value)>) {
        let Value::Object(section) = value else { return found.push((path, value)) };
        for (key, value) in section {
            walk(if path.is_empty() { key } else { format!("{path}.{key}") }, value, found);
        }
    }
    let mut found = Vec::new();
    walk(String::new(), json!(config), &mut found);
    found
}

/// Reads a `chip_config` section. An error names its key.
pub fn from_tree(mut tree: Value, mut unknown: impl FnMut(String)) -> Result<ChipConfig, String> {
    make_whole(&mut tree);
    require_sections(&tree)?;
    let mut note = |path: serde_ignored::Path| unknown(path.to_string().replace(".?", ""));
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(tree, &mut note))
        .map_err(|error| error.to_string().replace("u32", WHOLE).replace("u64", WHOLE))
        .map_err(|text| text.replace("usize", WHOLE).replace("f64", "a number"))
}

/// serde would take a list for a section, and fill the keys by position.
fn require_sections(tree: &Value) -> Result<(), String> {
    tree.as_object().into_iter().flatten().try_for_each(|(key, value)| {
        let is_optional = OPTIONAL_SECTIONS.contains(&key.as_str()) && !value.is_null();
        if (key.ends_with("_config") || is_optional) && !value.is_object() {
            return Err(format!("{key} must be an object, in braces"));
        }
        require_sections(value)
    })
}

const WHOLE: &str = "a whole number, not negative";

/// Sections that a file may leave out.
const OPTIONAL_SECTIONS: [&str; 4] = ["device", "write", "links", "chip_link"];

/// A chip that has every optional section, and so every key.
pub fn with_every_section() -> ChipConfig {
    let mut config = ChipConfig::default();
    let device = DeviceConfig { write: Some(WriteConfig::default()), ..DeviceConfig::default() };
    config.core_config.matrix_config.device = Some(device);
    config.network_config.links = Some(LinksConfig::default());
    config.chip_link = Some(ChipLinkConfig::default());
    config
}

fn resolve(key: &str) -> Result<String> {
    let wanted = key.strip_prefix("chip_config.").unwrap_or(key);
    let paths: Vec<String> =
        leaves(&with_every_section()).into_iter().map(|(path, _)| path).collect();
    let matching = |test: &dyn Fn(&str) -> bool| -> Vec<&str> {
        paths.iter().map(String::as_str).filter(|path| test(path)).collect()
    };
    let ending = format!(".{wanted}");
    let mut found = matching(&|path| path == wanted);
    if found.is_empty() {
        found = matching(&|path| path.ends_with(&ending));
    }
    match found[..] {
        [path] => Ok(path.to_owned()),
        [] => {
            let near = matching(&|path| !wanted.is_empty() && path.contains(wanted));
            let hint = if near.is_empty() {
                "`pimc chips reram-edge` prints the keys".to_owned()
            } else {
                format!("did you mean {}?", near.join(" or "))
            };
            Err(Error::Usage(format!("a chip has no key `{key}`; {hint}")))
        }
        _ => Err(Error::Usage(format!("`{key}` is ambiguous; it may be {}", found.join(" or ")))),
    }
}

fn parse_value(text: &str) -> Value {
    let pair = || {
        let (first, second) = text.split_once('x')?;
        Some(json!([first.parse::<u64>().ok()?, second.parse::<u64>().ok()?]))
    };
    serde_json::from_str(text).ok().or_else(pair).unwrap_or_else(|| json!(text))
}
