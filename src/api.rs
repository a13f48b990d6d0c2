//! CRD types, Eviction decoding and `Status` replies. It knows nothing of the other parts.

pub mod eviction;
pub mod names;
pub mod nhc;
pub mod status;
pub mod zau;
pub mod zdb;

/// The name under which zonegate writes.
pub const FIELD_MANAGER: &str = "zonegate";
