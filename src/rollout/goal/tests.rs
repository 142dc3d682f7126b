use serde_json::{Value, json};

use super::*;
use crate::model::{
    object::XDS_CONFIG,
    status::Reason::{Blocked, Invalid, NoProxies, Propagating, Rejected, Settling, Unconfirmed, UpToDate},
};

/// An `XdsConfig` at `generation`, whose verdict is about generation `about`.
fn rollout(generation: i64, about: i64, reason: Reason) -> Value {
    json!({
        "kind": "XdsConfig",
        "uid": "one",
        "generation": generation,
        "conditions": [
            {"type": "Reconciled", "status": reason.status(), "reason": reason.as_str(), "observedGeneration": about},
            {"type": "PassedValidation", "status": "True", "reason": "Valid", "observedGeneration": about},
        ],
    })
}

fn at(generation: i64, reason: Reason) -> Value {
    rollout(generation, generation, reason)
}

/// Builds a read as the API's JSON.
trait Edit: Sized {
    /// Sets the field at a path such as `conditions.0.reason`.
    fn with(self, path: &str, value: impl Into<Value>) -> Self;

    fn reached(self, generation: i64) -> Self {
        self.with("reachedGeneration", generation)
    }

    fn counts(self, acked: u64, total: u64, rejected: u64) -> Self {
        self.with("progress", json!({"acked": acked, "total": total, "rejected": rejected}))
    }

    fn warned(self) -> Self {
        self.with("conditions.1.reason", "Warnings")
    }
}

impl Edit for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        let field = path.split('.').fold(&mut self, |value, step| match step.parse::<usize>() {
            Ok(index) => &mut value[index],
            Err(_) => &mut value[step],
        });
        *field = value.into();
        self
    }
}

fn missing(deleted: bool, proxy_known: bool) -> Value {
    json!([deleted, proxy_known])
}

/// Each row has a name, its reads, and a letter for the step after each: Waiting, Done, Failed or Never seen.
#[track_caller]
fn check(goal: &Goal, rows: Vec<(&str, Vec<Value>, &str)>) {
    for (row, reads, expected) in rows {
        let name = Name { kind: &XDS_CONFIG, namespace: "shop".to_owned(), name: "x".to_owned() };
        let mut waiter = Waiter::new(goal.clone());
        let steps = reads.into_iter().map(|read| {
            let seen = match serde_json::from_value(read.clone()) {
                Ok((deleted, proxy_known)) => Seen::Missing(Missing { deleted, proxy_known }),
                Err(_) => Seen::Object(serde_json::from_value(read).unwrap()),
            };
            match waiter.judge_read(&name, &seen) {
                Step::Waiting(_) => 'W',
                Step::Done(_) => 'D',
                Step::Failed(_) => 'F',
                Step::NeverSeen(_) => 'N',
            }
        });
        assert_eq!(steps.collect::<String>(), expected, "{row}");
    }
}

#[test]
fn only_our_verdict_on_the_awaited_generation_or_a_later_one_ends_a_wait() {
    let unpushed = |read: Value| read.with("kind", "ProxyConfig");
    check(
        &Goal::default(),
        vec![
            ("converged", vec![at(2, Propagating), at(2, UpToDate)], "WD"),
            ("not there yet", vec![missing(false, false), missing(true, false), at(1, UpToDate)], "WWD"),
            ("deleted", vec![at(2, UpToDate).with("deleted", true)], "W"),
            ("an earlier generation's", vec![rollout(2, 1, UpToDate), rollout(2, 1, Rejected)], "WW"),
            ("ours, with an edit since", vec![at(2, Settling), rollout(3, 2, UpToDate)], "WD"),
            (
                "a later generation's than the object's",
                vec![rollout(2, 7, UpToDate), rollout(2, 7, Invalid)],
                "WW",
            ),
            ("another's reason", vec![at(2, UpToDate).with("conditions.0.reason", "Succeeded")], "W"),
            ("our reason, another status", vec![at(2, Propagating).with("conditions.0.status", "True")], "W"),
            (
                "no generation",
                vec![at(2, UpToDate).with("conditions.0.observedGeneration", Value::Null)],
                "W",
            ),
            ("unreadable source", vec![at(2, UpToDate).with("sourceError", "no")], "W"),
            ("no conclusion", vec![at(2, NoProxies), at(2, Blocked), at(2, Unconfirmed)], "WWW"),
            ("rejected", vec![at(2, Rejected)], "F"),
            ("invalid", vec![at(2, Invalid)], "F"),
            ("rejected, with an edit since", vec![at(2, Settling), rollout(3, 2, Rejected)], "WW"),
            ("a warning", vec![at(2, UpToDate).warned()], "D"),
            (
                "for no proxy",
                vec![unpushed(rollout(2, 1, UpToDate)), unpushed(rollout(2, 3, UpToDate))],
                "WW",
            ),
            ("for no proxy, validated", vec![unpushed(at(2, Settling))], "D"),
        ],
    );
    check(
        &Goal { generation: Some(3), ..Goal::default() },
        vec![
            ("a later one", vec![at(2, UpToDate), at(4, UpToDate)], "WD"),
            ("an earlier one", vec![at(9, Propagating).reached(3)], "D"),
        ],
    );
    check(
        &Goal { generation: Some(0), ..Goal::default() },
        vec![("no generation", vec![rollout(2, 0, UpToDate)], "W")],
    );
    check(
        &Goal { allow_empty: true, ..Goal::default() },
        vec![("empty", vec![at(2, Settling), at(2, NoProxies)], "WD")],
    );
}

#[test]
fn a_wait_is_done_once_every_proxy_has_its_generation_or_a_later_one() {
    let moving = |generation, reached| at(generation, Propagating).reached(reached);
    check(
        &Goal::default(),
        vec![
            ("edits go on", vec![moving(82, 80), moving(85, 81), moving(87, 82)], "WWD"),
            ("a later one is rejected", vec![moving(2, 1), at(3, Rejected).reached(2)], "WD"),
            ("before ours arrived", vec![moving(2, 1), at(3, Rejected).reached(1)], "WF"),
            ("at odds with the verdict", vec![moving(2, 2), moving(2, 5)], "WW"),
            ("no proxies", vec![moving(2, 1), at(3, NoProxies).reached(2)], "WW"),
            (
                "a new UID",
                vec![moving(2, 1), moving(5, 4).with("uid", "two"), moving(6, 5).with("uid", "two")],
                "WWD",
            ),
            ("a restore", vec![moving(9, 8), moving(4, 3), at(4, UpToDate)], "WWD"),
            (
                "a restore to a later one",
                vec![moving(2, 1), moving(9, 1), moving(4, 3), moving(5, 4)],
                "WWWD",
            ),
        ],
    );
}

#[test]
fn a_threshold_needs_a_whole_count_of_the_awaited_generation() {
    check(
        &Goal { threshold: 0.5, ..Goal::default() },
        vec![
            ("enough", vec![at(2, Propagating).counts(1, 4, 0), at(2, Propagating).counts(2, 4, 0)], "WD"),
            ("an earlier count", vec![rollout(2, 1, Propagating).counts(3, 4, 0)], "W"),
            ("no whole count", vec![at(2, Settling).counts(3, 4, 0), at(2, Propagating)], "WW"),
            ("nobody", vec![at(2, Propagating).counts(0, 0, 0)], "W"),
            ("few reject", vec![at(2, Rejected).counts(1, 4, 2), at(2, Rejected).counts(2, 4, 2)], "WD"),
            ("many reject", vec![at(2, Rejected).counts(1, 4, 3)], "F"),
            ("invalid", vec![at(2, Invalid).counts(4, 4, 0)], "F"),
        ],
    );
}

#[test]
fn strict_needs_a_validation_with_no_finding_of_what_the_proxies_have() {
    let unvalidated = |read: Value| read.with("conditions.1.observedGeneration", 1);
    let moving = |generation, reached| at(generation, Propagating).reached(reached);
    check(
        &Goal { strict: true, threshold: 0.5, ..Goal::default() },
        vec![
            ("valid", vec![unvalidated(at(2, UpToDate)), at(2, UpToDate)], "WD"),
            ("a warning", vec![at(2, Propagating).warned(), at(2, UpToDate).warned()], "WF"),
            ("enough, unvalidated", vec![unvalidated(at(2, Propagating).counts(1, 2, 0))], "W"),
            ("ours was valid", vec![moving(2, 1), moving(3, 2)], "WD"),
            ("ours had a warning", vec![moving(2, 1).warned(), moving(3, 2), moving(4, 3)], "WWD"),
            ("ours was never validated", vec![unvalidated(moving(2, 1)), moving(3, 2)], "WW"),
            ("a later one has a warning", vec![moving(2, 1), moving(3, 2).warned()], "WF"),
        ],
    );
}

#[test]
fn a_wait_for_one_proxy_goes_by_that_proxy_alone() {
    let counted = |read: Value| read.with("proxy.counts", true);
    let behind =
        |generation, reached| counted(at(generation, Propagating)).with("proxy.reachedGeneration", reached);
    check(
        &Goal { proxy: Some("web".to_owned()), ..Goal::default() },
        vec![
            (
                "others reject",
                vec![counted(at(2, Rejected)), counted(at(2, Rejected)).with("proxy.upToDate", true)],
                "WD",
            ),
            ("it rejects", vec![counted(at(2, Rejected)).with("proxy.error", "no")], "F"),
            ("no word of it", vec![at(2, UpToDate), at(2, UpToDate).with("proxy.known", true)], "WW"),
            ("edits go on", vec![behind(2, 1), behind(3, 1).reached(2), behind(4, 2)], "WWD"),
            ("it has left", vec![behind(2, 1), behind(3, 2).with("proxy.counts", false)], "WW"),
        ],
    );
}

#[test]
fn a_deletion_needs_the_servers_word_that_it_has_finished() {
    let live = || at(2, UpToDate).counts(2, 2, 0);
    let going = || at(2, Propagating).with("deleted", true).counts(0, 1, 0);
    let deletion = Goal { deletion: true, ..Goal::default() };
    check(
        &deletion,
        vec![
            ("in turn", vec![live(), going(), missing(true, false)], "WWD"),
            ("earlier", vec![missing(true, false)], "D"),
            ("a typo", vec![missing(false, false)], "N"),
            ("forgotten", vec![going(), missing(false, false)], "WN"),
        ],
    );
    let of_proxy = Goal { proxy: Some("web".to_owned()), ..deletion };
    let known = |read: Value, known: bool| read.with("proxy.known", known);
    check(
        &of_proxy,
        vec![
            (
                "it drops it",
                vec![known(going(), true).with("proxy.counts", true), known(going(), true)],
                "WD",
            ),
            ("no whole count", vec![known(going(), true).with("progress", Value::Null)], "W"),
            ("it has left since", vec![known(live(), true), missing(true, false)], "WD"),
            ("earlier", vec![missing(true, true)], "D"),
            ("a typo in the proxy", vec![known(live(), false), known(going(), false)], "WN"),
            ("a typo in the proxy, later", vec![missing(true, false)], "N"),
            ("a typo in the object", vec![missing(false, true)], "N"),
        ],
    );
    check(
        &Goal { ignore_not_found: true, ..of_proxy },
        vec![
            ("neither is known", vec![missing(false, false)], "D"),
            ("the object is", vec![known(live(), false), known(going(), false)], "WD"),
        ],
    );
}

#[test]
fn a_drain_is_over_only_on_a_verdict_that_says_so() {
    let says = |message: &str| at(2, UpToDate).with("conditions.0.message", message);
    let drained = || says("4/4 proxies up to date.");
    let draining = || says("4/4 proxies up to date. Draining listeners may still use earlier config.");
    let drain = Goal { drain: true, ..Goal::default() };
    check(&Goal::default(), vec![("not waiting for it", vec![draining()], "D")]);
    check(
        &drain,
        vec![
            ("by the status", vec![at(2, Propagating), draining(), drained()], "WWD"),
            ("by the count", [1, 0].map(|n| drained().counts(4, 4, 0).with("draining", n)).into(), "WD"),
            ("no message", vec![at(2, UpToDate)], "W"),
            ("an earlier generation's", vec![drained().with("generation", 3)], "W"),
            ("only reached", vec![at(2, Settling), at(3, Propagating).reached(2)], "WW"),
            ("rejected", vec![at(2, Rejected)], "F"),
            ("no proxies", vec![at(2, NoProxies)], "W"),
        ],
    );
    check(&Goal { allow_empty: true, ..drain.clone() }, vec![("no proxies", vec![at(2, NoProxies)], "D")]);
    let most = || at(2, Propagating).counts(3, 4, 0);
    check(
        &Goal { threshold: 0.5, ..drain.clone() },
        vec![
            ("enough", vec![most().with("draining", 2), most().with("draining", 1)], "WD"),
            ("enough of a True", vec![draining().counts(4, 4, 0).with("draining", 2)], "D"),
            ("no count", vec![most(), draining().counts(4, 4, 0)], "WW"),
        ],
    );
    let web = |drains: bool| {
        draining().with("proxy", json!({"counts": true, "upToDate": true, "draining": drains}))
    };
    check(
        &Goal { proxy: Some("web".to_owned()), ..drain },
        vec![
            ("others drain", vec![web(true).with("draining", 2), web(false).with("draining", 1)], "WD"),
            ("no count", vec![web(false)], "W"),
        ],
    );
}
