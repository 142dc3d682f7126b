//! Finds the resources behind a state-of-the-world version. A version is a sum of digests, so candidates can be tried.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use crate::{
    model::resource::Digest,
    sources::ads::{item::Item, wire},
};

/// How many combinations each half of the search has.
const MAX_COMBINATIONS: usize = 1024;

/// What a proxy may have under one name.
#[derive(Clone, Default)]
pub(super) struct Candidates {
    pub(super) present: Option<Arc<Item>>,
    /// Each with the serial of a generation that has it.
    pub(super) earlier: Vec<(u64, Arc<Item>)>,
    /// The proxy may lack `present`.
    pub(super) may_lack: bool,
}

/// Names that have always changed together. Each option has an entry for each name, and the first is the present one.
type Group = Vec<Vec<Option<Arc<Item>>>>;

/// By their difference from the present version: the groups that differ, each with its option.
type Combinations = BTreeMap<u128, Vec<(usize, usize)>>;

/// The resources whose version is `version`, if they are among the candidates.
pub(super) fn search(names: Vec<Candidates>, version: Digest) -> Option<Vec<Arc<Item>>> {
    // A proxy has only part of a group if it was left one of several dropped clusters. One that was away lacks the
    // objects that have converged since.
    search_groups(&group(names.clone(), true), version)
        .or_else(|| search_groups(&group(names, false), version))
}

fn search_groups(groups: &[Group], version: Digest) -> Option<Vec<Arc<Item>>> {
    let sum = |option: &[Option<Arc<Item>>]| wire::sum(option.iter().flatten()).0;
    let mut halves = [(); 2].map(|()| Combinations::from([(0, Vec::new())]));
    let mut alone = Combinations::new();
    for (at, options) in groups.iter().enumerate() {
        let present = sum(&options[0]);
        let changes =
            options.iter().enumerate().skip(1).map(|(it, option)| (it, sum(option).wrapping_sub(present)));
        // With too many, the other groups are tried only one at a time.
        let Some(half) = halves.iter_mut().find(|half| half.len() * options.len() <= MAX_COMBINATIONS) else {
            alone.extend(changes.map(|(option, change)| (change, vec![(at, option)])));
            continue;
        };
        let before = half.clone();
        for (option, change) in changes {
            half.extend(
                before
                    .iter()
                    .map(|(sum, others)| (sum.wrapping_add(change), [&others[..], &[(at, option)]].concat())),
            );
        }
    }
    let [first, mut second] = halves;
    second.append(&mut alone);
    let wanted = groups.iter().fold(version.0, |rest, options| rest.wrapping_sub(sum(&options[0])));
    let found = first.iter().find_map(|(sum, some)| Some((some, second.get(&wanted.wrapping_sub(*sum))?)))?;
    let chosen: BTreeMap<_, _> = found.0.iter().chain(found.1).copied().collect();
    let options =
        groups.iter().enumerate().map(|(at, options)| &options[chosen.get(&at).copied().unwrap_or(0)]);
    Some(options.flatten().flatten().cloned().collect())
}

/// The groups with the most history come first. Without `may_join`, each name is a group that the proxy may lack, and
/// dropped names come first.
fn group(names: Vec<Candidates>, may_join: bool) -> Vec<Group> {
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for (at, Candidates { present, earlier, may_lack }) in names.into_iter().enumerate() {
        let digest = |item: &Option<Arc<Item>>| item.as_ref().map(|item| item.digest);
        let (owner, may_lack) =
            (present.as_ref().map(|item| item.owner), (may_lack || !may_join) && present.is_some());
        let (mut options, mut history) = (vec![present], Vec::new());
        for (serial, item) in earlier {
            let known = options.iter().position(|option| digest(option) == Some(item.digest));
            history.push((serial, known.unwrap_or(options.len())));
            options.extend(known.is_none().then_some(Some(item)));
        }
        options.extend(may_lack.then_some(None));
        let alone = (!may_join).then_some((options[0].is_some(), Reverse(history.len()), at));
        let group = groups.entry((alone, Reverse(history.len()), history, owner, may_lack)).or_default();
        group.resize(options.len(), Vec::new());
        group.iter_mut().zip(options).for_each(|(option, item)| option.push(item));
    }
    groups.into_values().collect()
}
