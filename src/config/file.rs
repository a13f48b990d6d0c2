//! The config file: a YAML map from flag names to values.
//!
//! Its values become the flags' defaults, so one parser reads a setting wherever it was written.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ContextKind;
use clap::{Arg, Command};
use serde_json::Value;

use super::read_text;

/// Returns `serve` with the file's settings as its defaults.
pub fn apply(mut serve: Command, path: &Path) -> Result<Command> {
    let text = read_text("config file", path)?;
    let in_file = || format!("config file {}", path.display());
    let settings: Option<BTreeMap<String, Value>> = serde_saphyr::from_str(&text)
        .map_err(|error| anyhow!("expected lines of `flag-name: value`: {}", error.without_snippet()))
        .with_context(in_file)?;
    for (key, value) in settings.unwrap_or_default() {
        let arg = find(&serve, &key).with_context(in_file)?;
        if !value.is_null() {
            let values = values(arg, value, path).with_context(|| format!("`{key}`")).with_context(in_file)?;
            let id = arg.get_id().clone();
            serve = serve.mut_arg(id, |arg| arg.default_values(values));
        }
    }
    Ok(serve)
}

fn find<'a>(serve: &'a Command, key: &str) -> Result<&'a Arg> {
    let keys = || serve.get_arguments().filter_map(|arg| Some((arg.get_long().filter(|key| *key != "config")?, arg)));
    if let Some((_, arg)) = keys().find(|(name, _)| *name == key) {
        return Ok(arg);
    }
    let unknown = serve.clone().try_get_matches_from(["serve", &format!("--{key}")]).err();
    match unknown.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg)) {
        Some(flag) => bail!("unknown key {key:?}; did you mean `{}`?", flag.to_string().trim_start_matches('-')),
        None => bail!("unknown key {key:?}; the keys are the flags in `zonegate serve --help`"),
    }
}

/// The value as it would be typed after the flag, checked by the flag's own parser.
fn values(arg: &Arg, value: Value, file: &Path) -> Result<Vec<String>> {
    let mut values = match (value, arg.get_value_delimiter()) {
        (Value::Array(items), Some(_)) => items.into_iter().map(scalar).collect::<Result<_>>()?,
        (list, Some(comma)) => scalar(list)?.split(comma).map(|item| item.trim().to_owned()).collect(),
        (value, None) => vec![scalar(value)?],
    };
    ensure!(!values.is_empty(), "the list is empty; remove the key, or write `[none]`");
    for value in &mut values {
        let alone = Arg::new("value").long("value").value_parser(arg.get_value_parser().clone());
        if let Err(error) = Command::new("").arg(alone).try_get_matches_from(["", &format!("--value={value}")]) {
            match (std::error::Error::source(&error), error.get(ContextKind::ValidValue)) {
                (Some(cause), _) => bail!("bad value {value:?}: {cause}"),
                (None, Some(valid)) if !value.is_empty() => bail!("bad value {value:?}: expected one of {valid}"),
                _ => bail!("bad value {value:?}"),
            }
        }
        // As in a kubeconfig, a relative path starts at the file and not at the working directory.
        if arg.get_value_names().is_some_and(|names| names == ["FILE"]) {
            *value = file.with_file_name("").join(&value).to_string_lossy().into_owned();
        }
    }
    Ok(values)
}

fn scalar(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => bail!("expected a single value; put quotes around one that has brackets or braces"),
    }
}
