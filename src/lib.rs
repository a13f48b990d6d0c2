//! zonegate: a whole zone at once, never two zones.

pub mod admin;
pub mod api;
pub mod budget;
pub mod cli;
pub mod client;
pub mod config;
pub mod controllers;
pub mod events;
pub mod gate;
pub mod ledger;
pub mod limiter;
pub mod listener;
pub mod metrics;
pub mod proxy;
pub mod server;
pub mod shutdown;
pub mod tls;
pub mod view;
pub mod webhook;
