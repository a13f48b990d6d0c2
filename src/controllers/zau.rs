//! Rollouts: one loop for each ZoneAwareUpdate, fed by watches that only the leader runs.

mod alarm;
mod batch;
mod context;
mod metrics;
mod pace;
mod plan;
mod records;
mod rollout;
mod status;
mod world;

use std::{collections::HashMap, sync::Arc};

use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
};

use self::{
    alarm::Alarms,
    context::Context,
    rollout::Rollout,
    world::{Input, World},
};
use super::Controllers;
use crate::api::names::Uid;

/// Never returns. Dropping it stops every rollout, at whatever step.
pub async fn run(Controllers { config, client, view, gate, metrics, events, .. }: &Controllers) {
    let alarms = Alarms::new(config.prometheus_url.clone());
    let cx = Context { client: client.clone(), view: view.clone(), gate: gate.clone(), events: events.clone(), alarms };
    cx.view.synced().await;
    let (sender, world) = watch::channel(World::default());
    let _exported = metrics::export(&metrics.registry, world.clone());
    tokio::join!(world::follow(cx.client.clone(), &sender), supervise(Arc::new(cx), world));
}

async fn supervise(cx: Arc<Context>, mut world: watch::Receiver<World>) {
    let mut tasks = JoinSet::new();
    let mut running = HashMap::<Uid, (watch::Sender<Input>, AbortHandle)>::new();
    loop {
        tokio::select! {
            Ok(()) = world.changed() => {}
            Some(Err(ended)) = tasks.join_next() => if let Ok(panic) = ended.try_into_panic() {
                std::panic::resume_unwind(panic);
            },
        }
        let Some(inputs) = world.borrow_and_update().inputs() else { continue };
        running.extract_if(|uid, _| !inputs.contains_key(uid)).for_each(|(_, (_, task))| task.abort());
        for (uid, input) in inputs {
            let (sender, _) = running.entry(uid).or_insert_with(|| {
                let (sender, inputs) = watch::channel(input.clone());
                (sender, tasks.spawn(Rollout::run(cx.clone(), inputs)))
            });
            if *sender.borrow() != input {
                sender.send_replace(input);
            }
        }
    }
}
