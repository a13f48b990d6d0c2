//! ZoneAwareUpdates against the real StatefulSet controller.

mod alarms;
mod budgets;
mod input;
mod kruise;
mod order;
mod recovery;
mod stage;
