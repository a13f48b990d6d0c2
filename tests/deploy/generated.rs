//! Files that are made from the code. `make generate` rewrites them.

use std::fmt::Write;
use std::fs;

use clap::Arg;
use harness::{Value, command, json, run};
use zonegate::cli::Cli;
use zonegate::config::variable;

use crate::{BIN, CHART, repository, template};

fn assert_current(path: &str, expected: &str) {
    if std::env::var_os("GENERATE").is_some() {
        fs::write(repository(path), expected).unwrap();
    }
    assert!(fs::read_to_string(repository(path)).unwrap() == expected, "{path} is out of date: run `make generate`");
}

struct Setting {
    flag: String,
    value: String,
    default: Option<String>,
    choices: Vec<String>,
    help: String,
}

/// The flags of `serve`, under their headings.
fn settings() -> Vec<(String, Vec<Setting>)> {
    let definition = Cli::definition();
    let flags: Vec<_> = definition.find_subcommand("serve").unwrap().get_arguments().collect();
    let setting = |arg: &&Arg| {
        let choices: Vec<_> = arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        let suffix = if choices.is_empty() { String::new() } else { format!(": {}", choices.join(", ")) };
        Setting {
            flag: arg.get_long().unwrap().into(),
            value: arg.get_value_names().unwrap()[0].to_string(),
            default: arg.get_default_values().first().map(|it| it.to_string_lossy().into()),
            help: format!("{}{suffix}.", arg.get_help().unwrap()),
            choices,
        }
    };
    let groups = flags.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading());
    groups.map(|it| (it[0].get_help_heading().unwrap_or("Sources").into(), it.iter().map(setting).collect())).collect()
}

#[test]
fn the_configuration_page_lists_every_setting() {
    const PAGE: &str = "docs/configuration.md";
    const MARK: &str = "<!-- The rest is made by `make generate`. -->\n";
    let mut page = fs::read_to_string(repository(PAGE)).unwrap().split_inclusive(MARK).next().unwrap().to_owned();
    for (heading, settings) in settings() {
        write!(page, "\n## {heading}\n\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n").unwrap();
        for Setting { flag, value, default, help, .. } in settings {
            let default = default.map(|it| format!("`{it}`")).unwrap_or_default();
            writeln!(page, "| `--{flag} {value}` | `{}` | {default} | {help} |", variable(&flag)).unwrap();
        }
    }
    assert_current(PAGE, &page);
}

#[test]
fn the_sample_config_file_states_every_default() {
    const SAMPLE: &str = "config/zonegate.yaml";
    let mut sample = String::from(
        "# Every setting of `zonegate serve --config FILE`, at its default. Flags and ZONEGATE_* variables win over these.\n",
    );
    for (heading, settings) in settings() {
        writeln!(sample, "\n## {heading}").unwrap();
        for Setting { flag, value, default, help, .. } in settings.into_iter().filter(|it| it.flag != "config") {
            let line = default.map_or(format!("# {flag}: {value}"), |default| format!("{flag}: {default}"));
            writeln!(sample, "\n# {help}\n{line}").unwrap();
        }
    }
    assert_current(SAMPLE, &sample);

    let read = |args: &[&str]| format!("{:?}", Cli::read(&args.iter().map(Into::into).collect::<Vec<_>>()).unwrap());
    let path = repository(SAMPLE);
    let from_file = read(&["zonegate", "serve", "--config", path.to_str().unwrap()]);
    assert_eq!(from_file.replace(&format!("Some({path:?})"), "None"), read(&["zonegate", "serve"]));
}

/// The JSON Schema of a setting's value in the chart's `config`.
fn build_value_schema(setting: &Setting) -> Value {
    let item = if setting.choices.is_empty() { json!({"type": "string"}) } else { json!({"enum": setting.choices}) };
    match setting.value.as_str() {
        "LIST" => json!({"type": ["array", "string"], "items": item}),
        _ if !setting.choices.is_empty() => item,
        "DURATION" => json!({"type": "string", "pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"}),
        "N" => json!({"type": ["integer", "string"], "pattern": "^[0-9]+$", "minimum": 0}),
        "URL" => json!({"type": "string", "pattern": "^https?://"}),
        "LEVEL" => json!({"enum": ["error", "warn", "info", "debug", "trace"]}),
        _ => json!({"type": ["string", "number", "boolean"]}),
    }
}

/// `values.schema.json`, with one property of `config` for each flag.
fn build_values_schema(current: &str) -> String {
    const START: &str = "      \"properties\": {\n";
    let config_index = current.find("    \"config\": {").unwrap();
    let start_index = config_index + current[config_index..].find(START).unwrap() + START.len();
    let end_index = start_index + current[start_index..].find("\n      }\n").unwrap();
    let settings = settings().into_iter().flat_map(|(_, settings)| settings).filter(|it| it.flag != "config");
    let lines: Vec<_> = settings.map(|it| format!("        {:?}: {}", it.flag, build_value_schema(&it))).collect();
    [&current[..start_index], &lines.join(",\n"), &current[end_index..]].concat()
}

/// One test, since Helm reads the files that the first steps write.
#[tokio::test]
async fn the_chart_and_the_plain_manifests_follow_the_code() {
    let schema = format!("{CHART}/values.schema.json");
    assert_current(&schema, &build_values_schema(&fs::read_to_string(repository(&schema)).unwrap()));

    let mut crds = command(BIN);
    crds.args(["crds", "--nhc"]);
    assert_current(&format!("{CHART}/files/crds.yaml"), &run(crds).await.ok());

    let placeholders = "tls.existingSecret=zonegate-tls,tls.caBundle=unset,webhook.secret=replacedbymakekeys";
    let rendered = run(template(placeholders)).await.ok();
    let lines = rendered.lines().filter(|line| !line.trim().is_empty());
    assert_current("deploy/manifests/zonegate.yaml", &lines.flat_map(|line| [line, "\n"]).collect::<String>());

    let chart = harness::manifests::parse(&fs::read_to_string(repository(CHART).join("Chart.yaml")).unwrap());
    assert_eq!(chart[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}
