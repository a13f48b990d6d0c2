use std::env;

use harness::{Process, command, eventually, free_port};
use tokio::signal::unix::{SignalKind, signal};
use zonegate::cli::{Cli, Command};

use crate::BIN;

/// Holds the arguments of `serve`, one on each line, in the child process.
const CHILD_ARGUMENTS: &str = "PANIC_TEST_ARGUMENTS";

/// Runs the server beside a task that panics on SIGUSR1. No input makes one of the server's own tasks panic.
async fn serve_with_panicking_task(arguments: &str) {
    let arguments: Vec<_> = arguments.lines().map(Into::into).collect();
    let Command::Serve(config) = Cli::read(&arguments).unwrap().command else { unreachable!() };
    let mut trigger = signal(SignalKind::user_defined1()).unwrap();
    tokio::spawn(async move {
        trigger.recv().await;
        panic!("injected fault");
    });
    zonegate::server::run(*config).await.unwrap();
}

#[tokio::test]
async fn task_panic_is_logged_and_ends_the_process() {
    if let Ok(arguments) = env::var(CHILD_ARGUMENTS) {
        return serve_with_panicking_task(&arguments).await;
    }
    let (cluster, _) = harness::shared(BIN).await;
    let (kubeconfig, admin_address) = (cluster.admin().kubeconfig().display(), format!("127.0.0.1:{}", free_port()));
    let arguments = format!(
        "zonegate\nserve\n--kubeconfig={kubeconfig}\n--listen=127.0.0.1:0\n--admin-listen={admin_address}\n\
         --controllers=none"
    );
    let mut child = command(env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", "panicking::task_panic_is_logged_and_ends_the_process"]);
    child.env(CHILD_ARGUMENTS, arguments);
    let server = Process::spawn(child);
    let probes = cluster.anonymous().at(&format!("http://{admin_address}"));
    eventually("the server is ready", async || {
        server.assert_running();
        probes.try_get("/readyz").await.is_ok_and(|reply| reply.code == 200)
    })
    .await;

    server.signal("USR1");
    assert_eq!(server.wait().await.code(), Some(101));
    let log = server.log();
    assert!(log.lines().any(|line| line.contains("ERROR") && line.contains("injected fault")), "{log}");
}
