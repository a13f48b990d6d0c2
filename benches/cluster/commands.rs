//! Each command on the large fleet, beside `kubectl get pods` over the same scope.

use std::time::Duration;

use harness::{ZONE_LABEL, command, json, run};

use crate::{
    fleet,
    measure::{median, timed},
    row::{Row, Target},
    stages::Stages,
};

const ROUNDS: usize = 3;

pub async fn beside_kubectl(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.large().await;
    let admin = stage.cluster.admin();
    let (namespace, pod, zone) = (fleet::namespace_of(0), format!("{}-0", fleet::app(0)), format!("{ZONE_LABEL}=a"));
    // It has no pods, so the drain does all its reading and evicts nothing.
    admin.post("/api/v1/nodes", &json!({"metadata": {"name": "empty", "labels": {ZONE_LABEL: "a"}}})).await.ok();

    let (all, one) = (&["-A"][..], &["-n", &namespace][..]);
    let cases: [(&str, &[&str], &[&str], &str); 5] = [
        ("`status -A`, 15,000 pods", &["status", "-A"], all, "no pod is down"),
        ("`check -A`, 15,000 pods", &["check", "-A"], all, "in 500 ZDBs"),
        ("`plan` of one zone, 15,000 pods", &["plan", "-l", &zone], all, "can finish: 5000 pods"),
        ("`drain` of an empty node, 15,000 pods", &["drain", "empty"], all, "Drained 1 node"),
        ("`explain`, 300 of 15,000 pods", &["explain", &pod, "-n", &namespace], one, "can be evicted now"),
    ];
    let mut ours: [Vec<Duration>; 5] = Default::default();
    let mut theirs: [Vec<Duration>; 2] = Default::default();
    for _ in 0..ROUNDS {
        for ((_, args, _, expected), times) in cases.iter().zip(&mut ours) {
            let mut zonegate = command(&stage.binary);
            zonegate.args(*args).arg("--kubeconfig").arg(admin.kubeconfig());
            let (time, output) = timed(run(zonegate)).await;
            assert!(output.stdout.contains(expected), "{output:?}");
            times.push(time);
        }
        for (scope, times) in [all, one].into_iter().zip(&mut theirs) {
            let (time, output) = timed(admin.kubectl(&[&["get", "pods"], scope].concat())).await;
            assert!(output.ok().contains(&pod));
            times.push(time);
        }
    }
    admin.delete("/api/v1/nodes/empty").await.ok();

    let [of_all, of_one] = theirs.map(median);
    let row = |((work, _, scope, _), times): ((&str, _, &[&str], _), _)| {
        let baseline = if scope == all { of_all } else { of_one };
        Row::time(work, median::<Duration>(times)).against("`kubectl get pods`", baseline).target(Target::Within(1.0))
    };
    cases.into_iter().zip(ours).map(row).collect()
}
