//! Follows one proxy on one istiod from its answer to a beacon until it has answered all that came before.

use std::collections::BTreeMap;

use crate::sources::istio::reply::{Connection, Exchange, Nonce};

/// The types that had an unanswered response, each with the ACK that it showed then.
type Awaited = BTreeMap<(usize, String), Option<Nonce>>;

enum Pass {
    First(Awaited),
    /// Accepting a cluster or a listener makes a proxy ask for its endpoints or routes, which only a
    /// later list can show.
    Between,
    Second(Awaited),
}

/// A type that shows an error counts as answered. The error then holds up the objects that can change that type,
/// and the drain must start again when the error goes.
#[derive(Default)]
pub(super) struct Drain {
    /// The latest round that it has passed.
    pub(super) passed: u64,
    attempt: Option<(u64, Pass)>,
    streams: usize,
}

impl Drain {
    /// Takes the streams that go by the proxy's name, and the latest round whose fence all of them have answered.
    /// `has_started` says that they have answered the types that such a proxy starts with.
    pub(super) fn take(&mut self, streams: &[Connection], witnessed: u64, has_started: bool) {
        if std::mem::replace(&mut self.streams, streams.len()) != streams.len() {
            (self.passed, self.attempt) = (0, None);
        }
        let (round, mut pass) = match self.attempt.take() {
            Some((round, Pass::Between)) => (round, Pass::Second(unanswered(streams))),
            Some((round, mut pass)) => {
                if let Pass::First(awaited) | Pass::Second(awaited) = &mut pass {
                    // A type that has vanished may be on its way back, after a reconnect.
                    if awaited.keys().any(|key| exchange(streams, key).is_none()) {
                        return;
                    }
                    // Streams of one name come in any order, so their ACKs cannot be compared.
                    let is_comparable = streams.len() == 1;
                    awaited.retain(|key, then| {
                        exchange(streams, key).is_some_and(|now| {
                            let has_moved = is_comparable && now.acked.is_some() && now.acked != *then;
                            now.acked != now.sent && !has_moved && !now.is_refused()
                        })
                    });
                    if !is_comparable {
                        awaited
                            .extend(unanswered(streams).into_iter().filter(|(key, _)| is_sent(streams, key)));
                    }
                }
                (round, pass)
            }
            None if witnessed > self.passed => (witnessed, Pass::First(unanswered(streams))),
            None => return,
        };
        match &pass {
            Pass::First(awaited) if awaited.is_empty() => pass = Pass::Between,
            Pass::Second(awaited) if awaited.is_empty() => {
                if has_started {
                    self.passed = round;
                }
                return;
            }
            _ => {}
        }
        self.attempt = Some((round, pass));
    }
}

fn exchange<'a>(streams: &'a [Connection], (stream, ty): &(usize, String)) -> Option<&'a Exchange> {
    streams.get(*stream)?.resources.get(ty)
}

fn is_sent(streams: &[Connection], key: &(usize, String)) -> bool {
    exchange(streams, key).is_some_and(|exchange| exchange.sent.is_some())
}

/// A type with nothing sent yet is among them, so that istiod has until the next list to answer it.
fn unanswered(streams: &[Connection]) -> Awaited {
    let mut awaited = Awaited::new();
    for (index, stream) in streams.iter().enumerate() {
        let open = (stream.resources.iter())
            .filter(|(_, e)| (e.sent.is_none() || e.acked != e.sent) && !e.is_refused());
        awaited.extend(open.map(|(ty, exchange)| ((index, ty.clone()), exchange.acked.clone())));
    }
    awaited
}
