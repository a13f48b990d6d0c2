//! The harness itself: other tests prove nothing unless its pods behave and its referee objects.

mod cluster;
mod leash;
mod tools;
mod webhook;
