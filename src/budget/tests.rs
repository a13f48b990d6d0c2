mod closing;
mod counting;
mod deciding;
mod properties;
mod waiting;

use serde_json::{Value, json};

use super::{fixture::*, *};
use crate::api::zdb::Action;

fn max(value: impl Into<Value>) -> Value {
    json!({ "maxUnavailable": value.into() })
}
