use super::*;
use crate::cli::{Cli, Command};

fn read(file: &str, flags: &[&str]) -> Result<Config> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("zonegate.yaml");
    std::fs::write(&path, file)?;
    let args = ["zonegate", "serve", "--config", path.to_str().unwrap()];
    let Command::Serve(config) = Cli::read(&args.iter().chain(flags).map(Into::into).collect::<Vec<_>>())?.command
    else {
        unreachable!()
    };
    config.validate()?;
    Ok(*config)
}

fn error(file: &str) -> String {
    format!("{:#}", read(file, &[]).unwrap_err())
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for file in [
        "max-held: 7\nhold: 1m30s\ncontrollers: [zdb, nhc]\n",
        "\u{feff}max-held: 7\r\nhold: 1m30s\r\ncontrollers:\r\n- zdb\r\n- nhc\r\n",
        "# ours\n---\nmax-held: \"7\" # few\n\nhold: '90s'\ncontrollers: zdb, nhc\nlisten:\n",
        r#"{"max-held": 7, "hold": "90s", "controllers": "zdb,nhc"}"#,
    ] {
        let config = read(file, &[]).unwrap();
        assert_eq!((config.max_held, config.hold.as_secs()), (7, 90), "{file}");
        assert_eq!(config.controllers, [Controller::Zdb, Controller::Nhc]);
    }
}

#[test]
fn an_empty_file_leaves_the_defaults() {
    for file in ["", "# nothing yet\n", "---\n"] {
        let config = read(file, &[]).unwrap();
        assert_eq!((config.hold.as_secs(), config.hold_agents), (20, vec!["kubectl".to_owned()]));
    }
}

#[test]
fn a_flag_replaces_the_files_value() {
    let config = read("hold: 5s\ncontrollers: [zdb, nhc]\nmax-held: 7", &["--hold=0s", "--controllers=zau"]).unwrap();
    assert_eq!((config.hold, config.controllers, config.max_held), (Duration::ZERO, vec![Controller::Zau], 7));
}

#[test]
fn a_relative_path_starts_at_the_file() {
    let config = read("tls-cert: tls/tls.crt\ntls-key: /keys/tls.key", &[]).unwrap();
    assert_eq!(config.tls_cert.unwrap(), config.config.unwrap().with_file_name("tls/tls.crt"));
    assert_eq!(config.tls_key.unwrap(), Path::new("/keys/tls.key"));
}

#[test]
fn a_mistake_is_named_with_its_remedy() {
    for (file, expected) in [
        ("adminListen: 127.0.0.1:1", "unknown key \"adminListen\"; did you mean `admin-listen`?"),
        ("zzz: 1", "unknown key \"zzz\"; the keys are the flags"),
        ("hold: 10000000000000000000s", "a duration may be 2562047h at most"),
        ("hold: 20", "`hold`: bad value \"20\": expected a duration with its unit"),
        ("hold: -5s", "`hold`: bad value \"-5s\""),
        ("listen: 8443", "`listen`: bad value \"8443\": expected an IP address and a port"),
        ("listen: [a, b]", "`listen`: expected a single value"),
        ("controllers: [zdb, pdb]", "expected one of zdb, zau, nhc, none"),
        ("lease-name: Zone Gate", "expected a Kubernetes name"),
        ("controllers: []", "the list is empty"),
        ("hold: 1s\nhold: 2s", "duplicate"),
        ("- hold", "expected lines of `flag-name: value`"),
        ("hold: 1s\n---\nmax-held: 2", "expected lines of `flag-name: value`"),
        ("tls-cert: a.crt", "give --tls-cert and --tls-key together"),
        ("webhook-listen: 0.0.0.0:9443", "add --webhook-secret-file or --webhook-client-ca"),
        ("webhook-secret-file: secret", "need --webhook-listen"),
    ] {
        assert!(error(file).contains(expected), "{file}: {}", error(file));
    }
}
