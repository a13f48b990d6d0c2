//! Series that are read from the stored objects at each scrape, so that they go with the object or with the lead.

use prometheus::{
    IntGaugeVec, Registry,
    core::{Collector, Desc},
    opts,
    proto::MetricFamily,
};
use tokio::sync::watch;

use super::{records::Zau, world::World};

/// A series' value, and that of its third label if it has one.
type Sample<'a> = (Option<&'a str>, i32);

struct Family {
    name: &'static str,
    help: &'static str,
    label: Option<&'static str>,
    samples: fn(&Zau) -> Vec<Sample>,
}

/// The names that start with `zau_` are those of AWS's controller.
const FAMILIES: [Family; 6] = [
    Family {
        name: "zau_status_update_step",
        help: "Batches that this rollout has deleted.",
        label: None,
        samples: |zau| vec![(None, zau.status.update_step.unwrap_or(0))],
    },
    Family {
        name: "zau_status_deleted_replicas",
        help: "Pods that the last batch deleted.",
        label: None,
        samples: |zau| vec![(None, zau.status.deleted_replicas.unwrap_or(0))],
    },
    Family {
        name: "zau_dryrun_enabled",
        help: "1 if spec.dryRun is set.",
        label: None,
        samples: |zau| vec![(None, zau.is_dry_run().into())],
    },
    Family {
        name: "zau_paused_rollout",
        help: "1 while an alarm is firing or cannot be read.",
        label: None,
        samples: |zau| vec![(None, zau.status.paused_rollout.unwrap_or(false).into())],
    },
    Family {
        name: "zau_status_old_replicas",
        help: "Pods that are still to be replaced.",
        label: Some("zone"),
        samples: |zau| zau.status.old_replicas.iter().map(|(zone, pods)| (Some(&**zone), *pods)).collect(),
    },
    Family {
        name: "zonegate_rollout_state",
        help: "1 for the state that the rollout is in.",
        label: Some("state"),
        samples: |zau| zau.status.state().map(|state| (Some(&*state.reason), 1)).into_iter().collect(),
    },
];

impl Family {
    fn gauge(&self) -> IntGaugeVec {
        let labels: Vec<_> = ["namespace", "zau"].into_iter().chain(self.label).collect();
        IntGaugeVec::new(opts!(self.name, self.help), &labels).expect("the metrics have valid names")
    }
}

#[derive(Clone)]
struct Rollouts {
    world: watch::Receiver<World>,
    descs: Vec<Desc>,
}

impl Collector for Rollouts {
    fn desc(&self) -> Vec<&Desc> {
        self.descs.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let zaus: Vec<_> = self.world.borrow().zaus().cloned().collect();
        let collect = |family: &Family| {
            let gauge = family.gauge();
            for zau in &zaus {
                for (label, value) in (family.samples)(zau) {
                    let labels: Vec<_> = [&*zau.namespace, &zau.name].into_iter().chain(label).collect();
                    gauge.with_label_values(&labels).set(value.into());
                }
            }
            gauge.collect()
        };
        FAMILIES.iter().flat_map(collect).collect()
    }
}

/// Exports the series until it is dropped.
pub struct Exported<'a>(&'a Registry, Rollouts);

pub fn export(registry: &Registry, world: watch::Receiver<World>) -> Exported<'_> {
    let descs = FAMILIES.iter().map(|family| family.gauge().desc()[0].clone()).collect();
    let rollouts = Rollouts { world, descs };
    registry.register(Box::new(rollouts.clone())).expect("one term as leader ends before the next begins");
    Exported(registry, rollouts)
}

impl Drop for Exported<'_> {
    fn drop(&mut self) {
        self.0.unregister(Box::new(self.1.clone())).ok();
    }
}
