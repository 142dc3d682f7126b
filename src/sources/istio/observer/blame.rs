//! Which objects an error is the fault of.
//!
//! The suspects are the pending objects that reach the proxy, can change the refused type, and were in istiod when
//! the error first showed. Blame decides only between `Rejected` and `Blocked`. Neither lets an object be True.

use std::{collections::BTreeSet, sync::Arc};

use super::{Observer, nack::Nack, object::PendingObject};
use crate::{
    model::text,
    rollout::ledger::ObjectId,
    sources::istio::{reach::Index, reply::Type},
};

const NAME_LIMIT: usize = 200;
const ERROR_LIMIT: usize = 600;
/// How many objects a message names.
const NAMED: usize = 3;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Blame {
    pub(super) culprits: Vec<ObjectId>,
    /// The secrets that its culprits have named.
    pub(super) secrets: BTreeSet<String>,
    /// The message for a culprit, and the message for any other object that the error holds up. `None` until the
    /// error has been dated.
    pub(super) messages: Option<(Arc<str>, Arc<str>)>,
}

type Suspect<'a> = (ObjectId, &'a PendingObject);

/// Keeps only the suspects that `is_likelier` holds for, unless it holds for none. Returns whether it held for any.
fn prefer(suspects: &mut Vec<Suspect<'_>>, is_likelier: impl Fn(&Suspect<'_>) -> bool) -> bool {
    let likelier: Vec<_> = suspects.iter().copied().filter(is_likelier).collect();
    let has_any = !likelier.is_empty();
    if has_any {
        *suspects = likelier;
    }
    has_any
}

/// Whether the error has the object's path, as istiod puts it in a resource's metadata, or a cluster of its hosts.
fn is_named(object: &PendingObject, index: &Index, error: &str) -> bool {
    let mut path = format!("/namespaces/{}/", object.name.namespace);
    for (at, letter) in object.name.kind.name.char_indices() {
        path.extend((at > 0 && letter.is_ascii_uppercase()).then_some('-'));
        path.push(letter.to_ascii_lowercase());
    }
    let has_word = |word: &str| {
        let goes_on = |c: char| !word.ends_with('.') && (c.is_ascii_alphanumeric() || c == '-' || c == '.');
        error.match_indices(word).any(|(at, _)| !error[at + word.len()..].starts_with(goes_on))
    };
    let makes_clusters = matches!(object.name.kind.name, "DestinationRule" | "ServiceEntry");
    has_word(&format!("{path}/{}", object.name.name))
        || (makes_clusters && index.hosts(&object.name).any(|host| has_word(&format!("|{host}"))))
}

impl Observer {
    pub(super) fn assign_blame(&mut self) {
        let registry = &self.registry;
        let has_news = registry.nacks().any(|(number, ..)| registry.changed.contains(number));
        if !std::mem::take(&mut self.is_blame_stale) && !has_news {
            return;
        }
        let mut nacks: Vec<_> = registry.nacks().filter(|(_, _, nack)| nack.error.is_some()).collect();
        nacks.sort_by_key(|(_, _, nack)| (nack.is_from_startup, nack.first.as_ref().map(|(_, at)| *at)));
        let mut blamed: Vec<(u32, Type, Option<Arc<str>>, Blame)> = Vec::new();
        for (number, ty, nack) in nacks {
            // A proxy that is slow, or has just started, most likely refuses what the others have.
            let first = nack.first.as_ref().map(|(error, _)| error.clone());
            let is_alike = |other: &&(_, Type, Option<Arc<str>>, _)| {
                other.1 == ty && (nack.is_from_startup || other.2 == first)
            };
            let known = blamed.iter().filter(is_alike).flat_map(|other| &other.3.culprits).copied().collect();
            blamed.push((number, ty, first, self.blame((number, ty, nack), &known)));
        }
        for (number, ty, _, blame) in blamed {
            let nack = self.registry.proxies.get_mut(&number).and_then(|proxy| proxy.nacks.get_mut(&ty));
            if let Some(nack) = nack.filter(|nack| nack.blame != blame) {
                nack.blame = blame;
                self.registry.changed.insert(number);
            }
        }
    }

    fn blame(&self, (number, ty, nack): (u32, Type, &Nack), known: &BTreeSet<ObjectId>) -> Blame {
        let Some(((first, appeared), error)) = nack.first.as_ref().zip(nack.error.as_ref()) else {
            return Blame::default();
        };
        let is_suspect = |(_, object): &Suspect<'_>| {
            object.audience.counted.contains(number)
                && !object.tally.acked.contains(number)
                && object.can_change(ty)
                && object.unaccepted_since(number).is_some_and(|since| since <= *appeared)
        };
        let mut suspects: Vec<_> = self.objects.iter().map(|(id, it)| (*id, it)).filter(is_suspect).collect();
        let was_rejected = nack.predates_start && prefer(&mut suspects, |(_, object)| object.was_rejected);
        let are_named = prefer(&mut suspects, |(_, object)| is_named(object, &self.index, first));
        prefer(&mut suspects, |(id, _)| known.contains(id));
        prefer(&mut suspects, |(_, object)| !object.version.is_deletion());
        // Every object was in istiod before an error that is older than this process, so timing says nothing.
        let is_blind = nack.predates_start && !was_rejected;
        if is_blind && !are_named {
            suspects.clear();
        }

        let mut names: Vec<_> = suspects.iter().map(|(_, object)| &object.name).collect();
        names.sort();
        let shown: Vec<_> =
            names.iter().take(NAMED).map(|name| text::line(&name.to_string(), NAME_LIMIT)).collect();
        let (names, error) = (text::names(&shown, names.len() as u64), text::both_ends(error, ERROR_LIMIT));
        let proxy = text::line(&self.registry.proxies[&number].name, NAME_LIMIT);
        let (rejected, blocked) = match suspects.len() {
            0 => (String::new(), format!("{proxy} was already refusing {ty}: {error}")),
            1 => (
                format!("{error} (rejected while this was rolling out)"),
                format!("{proxy} is refusing {ty} because of {names}: {error}"),
            ),
            _ => (
                format!("{error} (rejected while these were rolling out, and any may be at fault: {names})"),
                format!("{proxy} is refusing {ty} because of one of {names}: {error}"),
            ),
        };
        let mut secrets = nack.blame.secrets.clone();
        secrets.extend(suspects.iter().flat_map(|(_, object)| &object.secrets).cloned());
        let is_sure = !is_blind || suspects.len() == 1;
        Blame {
            culprits: suspects.iter().map(|(id, _)| *id).filter(|_| is_sure).collect(),
            secrets,
            messages: Some((rejected.into(), blocked.into())),
        }
    }
}
