//! The few series of `/metrics` that a round needs.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::{Error, Type, proxy_name};

/// istiod's counters since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    /// When the process started, in milliseconds since the epoch.
    pub started: u64,
    /// Push contexts built, which is also the number of the latest version.
    pub contexts: u64,
    /// The time spent building them.
    pub context_seconds: f64,
    /// Changes handed to the debouncer.
    pub events: u64,
    /// NACKs, indexed by [`Type`].
    pub rejects: [u64; Type::ALL.len()],
    /// Pushes to single proxies that have left the queue.
    pub dequeued: u64,
    /// Streams that are open now.
    pub connections: u64,
    /// Batches that have left the debouncer.
    pub debounces: u64,
    /// The time that they spent in it.
    pub debounce_seconds: f64,
}

/// For each type that istiod has a gauge of, the proxies that have ever sent it a NACK of that type.
#[derive(Clone, Debug, Default)]
pub struct Refusers(BTreeMap<Type, Option<HashSet<String>>>);

impl Refusers {
    /// Takes a reply that [`Counters::parse`] accepts.
    pub fn parse(reply: &[u8]) -> Self {
        let mut refusers = Self::default();
        for line in String::from_utf8_lossy(reply).lines() {
            let gauge = line.strip_prefix("pilot_xds_").and_then(|rest| rest.split_once("_reject{"));
            let Some((ty, labels)) = gauge.filter(|(ty, _)| Type::named(ty) != Type::Other) else { continue };
            let names = refusers.0.entry(Type::named(ty)).or_insert_with(|| Some(HashSet::new()));
            // Past a limit on series, istiod adds up the rest in one that names no proxy.
            match label(labels, "node").zip(names.as_mut()) {
                Some((id, names)) => _ = names.insert(proxy_name(id)),
                None => *names = None,
            }
        }
        refusers
    }

    /// False only if the gauges show that this proxy has never refused this type.
    pub fn may_include(&self, ty: Type, proxy: &str) -> bool {
        self.0.get(&ty).and_then(Option::as_ref).is_none_or(|names| names.contains(proxy))
    }
}

/// The value of a label. `None` if any value is escaped, since a proxy chooses its own name.
fn label<'a>(labels: &'a str, key: &str) -> Option<&'a str> {
    let parts: Vec<_> = labels.split('"').collect();
    let mut pairs = parts.chunks_exact(2).filter(|_| !labels.contains('\\'));
    pairs.find(|pair| pair[0].trim_matches(['{', ',', '=']) == key).map(|pair| pair[1])
}

impl Counters {
    /// istiod leaves a series out until it first moves, so only the start time must be there.
    pub fn parse(reply: &[u8]) -> Result<Self, Error> {
        if !reply.ends_with(b"\n") {
            return Err(Error::Truncated);
        }
        let text = String::from_utf8_lossy(reply);
        let mut counters = Self::default();
        for line in text.lines() {
            let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap_or(line.len()));
            let value = || sample(rest).ok_or_else(|| Error::Shape(format!("{name} is not a count")));
            let add = |sum: &mut u64| value().map(|value| *sum = sum.saturating_add(whole(value)));
            match name {
                "process_start_time_seconds" => counters.started = whole(value()? * 1000.0),
                "pilot_pushcontext_init_seconds_count" => add(&mut counters.contexts)?,
                "pilot_pushcontext_init_seconds_sum" => counters.context_seconds += value()?,
                "pilot_inbound_updates" if rest.contains(r#"type="config""#) => add(&mut counters.events)?,
                "pilot_total_xds_rejects" => {
                    add(&mut counters.rejects[label(rest, "type").map_or(Type::Other, Type::named) as usize])?;
                }
                "pilot_proxy_queue_time_count" => add(&mut counters.dequeued)?,
                "pilot_xds" => add(&mut counters.connections)?,
                "pilot_debounce_time_count" => add(&mut counters.debounces)?,
                "pilot_debounce_time_sum" => counters.debounce_seconds += value()?,
                _ => {}
            }
        }
        if !text.lines().any(|line| line.starts_with("pilot_")) {
            return Err(Error::Shape("it has no pilot_ series".to_owned()));
        }
        // It sorts after the pilot_ series, so this also catches a reply cut between two lines.
        if counters.started == 0 {
            return Err(Error::Shape("it has no process_start_time_seconds".to_owned()));
        }
        Ok(counters)
    }

    /// Whether both come from one process, this being the later.
    pub(crate) fn continues(&self, earlier: &Self) -> bool {
        self.started == earlier.started
            && self.contexts >= earlier.contexts
            && self.events >= earlier.events
            && self.rejects.iter().zip(earlier.rejects).all(|(now, before)| *now >= before)
    }

    /// No debounce is shorter than `PILOT_DEBOUNCE_AFTER`, so their mean is an upper bound for it.
    pub(crate) fn mean_debounce(&self) -> Duration {
        let total = Duration::try_from_secs_f64(self.debounce_seconds).unwrap_or(Duration::MAX);
        total / u32::try_from(self.debounces.max(1)).unwrap_or(u32::MAX)
    }
}

/// The value after any labels, and before any timestamp.
fn sample(rest: &str) -> Option<f64> {
    let value: f64 = rest.rsplit('}').next()?.split_whitespace().next()?.parse().ok()?;
    (0.0..1e15).contains(&value).then_some(value)
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "`sample` checks the range")]
fn whole(value: f64) -> u64 {
    value.round() as u64
}
