//! Logs that stay short when the same thing keeps going wrong.

use std::{
    io::{self, IsTerminal},
    num::NonZeroU32,
    sync::atomic::{AtomicBool, Ordering},
};

use governor::Quota;
use tracing_subscriber::EnvFilter;

use crate::model::text;

/// How many lines misbehaving clients may cause in one place, all together.
pub const COMPLAINTS: Quota =
    Quota::per_minute(NonZeroU32::new(6).unwrap()).allow_burst(NonZeroU32::new(20).unwrap());

/// Logs to standard error. `level` is a level for rollcall's own messages, or a full filter.
pub fn init(as_json: bool, level: &str) -> anyhow::Result<()> {
    // The libraries repeat each failure that we report once.
    let filter = match level.parse::<tracing::Level>() {
        Ok(level) => format!("off,rollcall={level}"),
        Err(_) if level.contains('=') => level.to_owned(),
        Err(_) => anyhow::bail!(
            "--log-level must be error, warn, info, debug, trace or a filter such as info,kube=debug"
        ),
    };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter)?)
        .with_writer(io::stderr)
        .with_target(false);
    if as_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init();
    }
    Ok(())
}

/// Logs one line when an activity starts to fail, and one when it works again.
pub struct Outage {
    activity: &'static str,
    failing: AtomicBool,
}

impl Outage {
    pub fn new(activity: &'static str) -> Self {
        Self { activity, failing: AtomicBool::new(false) }
    }

    pub fn note<T>(&self, result: anyhow::Result<T>) -> Option<T> {
        self.note_and_map(result, |_| ()).ok()
    }

    /// Like [`Outage::note`], for a caller that passes on the cause.
    pub fn note_and_map<T, E>(
        &self,
        result: anyhow::Result<T>,
        map: impl FnOnce(&anyhow::Error) -> E,
    ) -> Result<T, E> {
        let was_failing = self.failing.swap(result.is_err(), Ordering::Relaxed);
        match (&result, was_failing) {
            (Err(error), false) => {
                tracing::warn!(error = describe(error), "{} fails; trying again", self.activity);
            }
            (Err(error), true) => tracing::debug!(error = describe(error), "{} still fails", self.activity),
            (Ok(_), true) => tracing::info!("{} works again", self.activity),
            (Ok(_), false) => {}
        }
        result.map_err(|error| map(&error))
    }
}

/// The error and its causes on one line. Many libraries put the cause in their own message too.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let message = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                parts.push(status.message.clone());
                break;
            }
            _ => cause
                .downcast_ref::<tonic::Status>()
                .map_or_else(|| cause.to_string(), |it| it.message().to_owned()),
        };
        if !parts.iter().any(|part| part.contains(&message)) {
            parts.push(message);
        }
    }
    text::line(&parts.join(": "), 2000)
}
