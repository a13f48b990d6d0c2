//! Shell completion, for `zonegate` and for `kubectl zonegate`.

use std::ffi::OsString;

use clap::Command;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell to write a script for
    shell: clap_complete::Shell,
}

impl Args {
    pub fn render(&self, mut definition: Command) -> String {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "zonegate", &mut script);
        String::from_utf8_lossy(&script).into()
    }
}

/// What kubectl expects of `kubectl_complete-zonegate`: the choices for the last of `words`, then a directive.
pub fn for_kubectl(definition: &Command, words: &[OsString]) -> String {
    let choices: Vec<String> = match words {
        [] | [_] => definition.get_subcommands().map(|command| command.get_name().into()).collect(),
        [name, ..] => {
            let flags = definition.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
            flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect()
        }
    };
    let start = words.last().map(|word| word.to_string_lossy()).unwrap_or_default();
    choices.iter().filter(|choice| choice.starts_with(&*start)).map(|choice| format!("{choice}\n")).collect::<String>()
        + ":0\n"
}
