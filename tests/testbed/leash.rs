use std::path::Path;
use std::process::Command;

use harness::{PATIENCE, Process, command, eventually};

const AS_PARENT: &str = "PLAY_THE_PARENT";

/// Runs itself a second time, as the process that is killed.
#[tokio::test]
async fn a_killed_test_leaves_no_process_and_no_file() {
    if std::env::var_os(AS_PARENT).is_some() {
        let mut sleep = command("sleep");
        sleep.arg("600");
        let child = Process::spawn(sleep);
        child.signal("STOP");
        println!("\nstarted {} {} .", child.id(), child.log_file().display());
        return tokio::time::sleep(PATIENCE).await;
    }
    let mut myself = command(std::env::current_exe().unwrap());
    myself.args(["a_killed_test_leaves", "--nocapture"]).env(AS_PARENT, "1");
    let parent = Process::spawn(myself);
    let (id, file) = eventually("it has started a child", async || {
        let log = parent.log();
        let (id, file) = log.lines().find_map(|it| it.strip_prefix("started ")?.strip_suffix(" ."))?.split_once(' ')?;
        Some((id.to_owned(), file.to_owned()))
    })
    .await;
    let lives = || {
        let state = Command::new("ps").args(["-o", "stat=", "-p", &id]).output().expect("ps").stdout;
        state.trim_ascii().first().is_some_and(|state| *state != b'Z')
    };
    assert!(lives() && Path::new(&file).exists());
    parent.kill();
    eventually("the child and its files are gone", async || !lives() && !Path::new(&file).exists()).await;
}
