//! The view itself, against a real apiserver and through a link that can fail.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use harness::manifests::{self, deployment, merge, statefulset};
use harness::{Namespace, Stage, eventually, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use zonegate::budget::{Phase, Scope};
use zonegate::view::View;

use crate::namespace;

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    /// Connections are closed.
    Cut,
    /// Connections that are open stay so, and carry nothing ever again.
    Silent,
}

/// A current view of the namespace, and the switch of its link to the apiserver.
async fn view_of(ns: &Namespace) -> (Arc<View>, watch::Sender<Link>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = ns.admin.at(&format!("https://{}", listener.local_addr().unwrap())).kube().await;
    let (switch, link) = watch::channel(Link::Up);
    let apiserver = ns.admin.url.trim_start_matches("https://").to_owned();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut link) = (TcpStream::connect(&apiserver).await.unwrap(), link.clone());
            tokio::spawn(async move {
                let is_silent = tokio::select! {
                    biased;
                    state = link.wait_for(|state| *state != Link::Up) => state.is_ok_and(|state| *state == Link::Silent),
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => false,
                };
                if is_silent {
                    std::future::pending::<()>().await;
                }
            });
        }
    });
    let view = View::start(client, Some(ns.name.clone()));
    eventually("the view is current", async || view.current()).await;
    (view, switch)
}

/// The scope of `zdb/web`, once the view and live reads give the same.
async fn agreed_scope(view: &View, ns: &Namespace) -> Scope {
    eventually("the view agrees with live reads", async || {
        let zdb = view.read_zdb(&ns.name, "web").await.unwrap().unwrap();
        let (live, viewed) = (view.read_scope(&zdb).await.unwrap(), view.scope(&zdb));
        if live == viewed { Ok(live) } else { Err((live, viewed)) }
    })
    .await
}

#[tokio::test]
async fn records_say_what_the_objects_say() {
    let ns = namespace("records").await;
    ns.run(statefulset("web", 3)).await;
    ns.run(merge(deployment("web", 2), json!({"metadata": {"name": "extra"}}))).await;
    ns.apply(manifests::zdb("web", 1)).await;
    ns.budget(merge(manifests::pdb("web", 1), json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}))).await;
    let mut status = ns.get("pods/web-1").await["status"].take();
    status["containerStatuses"][0]["restartCount"] = json!(7);
    status["conditions"] = json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2020-02-03T04:05:06Z"}]);
    let stored = ns.patch("pods/web-1/status", json!({"status": status})).await["metadata"].take();
    let (view, _link) = view_of(&ns).await;

    let subject = view.subject(&ns.name, "web-1").unwrap();
    let pod = &subject.pod;
    assert_eq!(
        json!([pod.uid, pod.version.to_string(), pod.created, pod.revision]),
        json!([
            stored["uid"],
            stored["resourceVersion"],
            stored["creationTimestamp"],
            stored["labels"]["controller-revision-hash"]
        ])
    );
    assert_eq!((pod.phase, pod.ready, pod.restarts), (Phase::Running, true, 7));
    assert_eq!(pod.since.to_string(), "2020-02-03T04:05:06Z");
    assert_eq!(subject.budgets[0].1.as_deref(), Some("b"));
    assert!(subject.pdbs[0].always_allow && subject.pdbs[0].processed);
    assert_eq!(view.read_subject(&ns.name, "web-1").await.unwrap().unwrap().pod, *pod);
    for absent in ["web-9", "web-1/status", ".."] {
        assert!(view.read_subject(&ns.name, absent).await.unwrap().is_none(), "{absent}");
    }

    let owners = agreed_scope(&view, &ns).await.workloads.into_iter().map(|workload| {
        let owner = workload.owner.unwrap();
        format!("{} {:?} has {}", owner.id, owner.expects, workload.pods.len())
    });
    assert_eq!(
        owners.collect::<Vec<_>>(),
        ["deployment/extra Count(2) has 2", "statefulset/web Ordinals([0..3]) has 3"]
    );

    ns.hold(Stage::Termination);
    let deleted = ns.admin.delete(&ns.path("pods/web-1?gracePeriodSeconds=600")).await.ok();
    let pod = view.read_subject(&ns.name, "web-1").await.unwrap().unwrap().pod;
    assert!(pod.terminating);
    assert_eq!(json!(pod.since + std::time::Duration::from_secs(600)), deleted["metadata"]["deletionTimestamp"]);
}

#[tokio::test]
async fn a_list_of_several_pages_is_read_whole() {
    let ns = namespace("pages").await;
    ns.hold(Stage::Scheduling);
    let create = async |n| ns.admin.post(&ns.path("pods"), &manifests::pod(&format!("p{n}"), "web")).await.ok();
    stream::iter(0..520).map(create).buffer_unordered(8).count().await;
    ns.apply(manifests::zdb("web", 1)).await;
    let (view, _link) = view_of(&ns).await;
    assert_eq!(agreed_scope(&view, &ns).await.members().count(), 520);
}

#[tokio::test]
async fn a_cut_link_makes_the_view_stale_until_it_has_caught_up() {
    let ns = namespace("cut").await;
    for name in ["stays", "goes"] {
        ns.run(manifests::pod(name, "web")).await;
    }
    ns.run(statefulset("web", 0)).await;
    ns.apply(manifests::zdb("web", 1)).await;
    ns.apply(merge(manifests::zdb("web", 1), json!({"metadata": {"name": "goes"}}))).await;
    ns.apply(manifests::pdb("web", 1)).await;
    let (view, link) = view_of(&ns).await;
    let (stays, goes) = (view.budget(&ns.name, "web").unwrap(), view.budget(&ns.name, "goes").unwrap());

    link.send_replace(Link::Cut);
    eventually("each watch is broken", async || view.watches().iter().all(|(_, is_healthy)| !is_healthy)).await;
    assert!(view.current().unwrap_err().contains("zonedisruptionbudgets"), "{:?}", view.current());
    for what in ["pods/goes?gracePeriodSeconds=0", "zdb/goes", "pdb/web", "statefulsets/web"] {
        ns.delete(what).await;
    }
    ns.run(manifests::pod("comes", "web")).await;

    link.send_replace(Link::Up);
    eventually("the view is current", async || view.current()).await;
    let scope = view.scope(&stays.zdb());
    assert_eq!(scope.members().map(|member| &*member.pod.name).collect::<Vec<_>>(), ["comes", "stays"]);
    assert_eq!((scope.workloads.len(), stays.is_gone(), goes.is_gone()), (1, false, true));
    assert_eq!(view.pdb(&ns.name, "web"), None);
}

#[tokio::test]
async fn a_silent_link_is_noticed_and_a_quiet_one_is_not_mistaken_for_it() {
    let ns = namespace("silent").await;
    let (quiet, _link) = view_of(&ns).await;
    let (silent, link) = view_of(&ns).await;
    link.send_replace(Link::Silent);
    eventually("the silence is noticed", async || {
        assert_eq!(quiet.current(), Ok(()));
        silent.watches().contains(&("pods", false))
    })
    .await;
    assert!(silent.current().unwrap_err().contains("no answer"), "{:?}", silent.current());
    ns.run(manifests::pod("late", "web")).await;
    eventually("the renewed watch delivers", async || quiet.subject(&ns.name, "late")).await;
}
