//! Our entry in a status, beside a control plane that erases it.

use std::time::{Duration, Instant};

use rollcall::{
    model::{
        object::{Kind, Meta},
        source::Source,
        status::{Reason, StatusLayout},
    },
    rollout::{
        ledger::Ledger,
        verdict::{Claim, Verdict},
        writes::{Outcome, Queue},
    },
};
use serde_json::{Value, json};

use super::bench::{SECOND, condition, object, route};

fn up_to_date() -> Verdict {
    Verdict {
        generation: 1,
        reason: Reason::UpToDate,
        message: "1/1 proxies up to date.".to_owned(),
        progress: None,
        draining: false,
        waiting_for: Vec::new(),
        rejections: Vec::new(),
        yields_to: Vec::new(),
        applies: true,
    }
}

fn claim(verdict: &Verdict) -> Claim<'_> {
    Claim { verdict, validation: None, owned: false, counts: false, allow_empty: false }
}

/// The `status` of the patch that puts a True into this one.
fn patched(layout: StatusLayout, status: &Value) -> Option<Value> {
    let stored = layout.read(status.clone());
    let next = layout.complete(stored.with(claim(&up_to_date()), "2030-01-01T00:00:00Z"));
    layout.patch(&stored, &next, "1").map(|mut patch| patch["status"].take())
}

#[test]
fn our_entry_is_added_once_keeps_its_place_and_is_cleaned_away() {
    let (layout, theirs) = (StatusLayout::RouteParents, route("web", 1, &["edge"])["status"].take());
    let mut status = patched(layout, &theirs).unwrap();
    assert_eq!(status["parents"][0], theirs["parents"][0]);
    assert_eq!(patched(layout, &status), None);

    status["parents"].as_array_mut().unwrap().reverse();
    status["parents"][1]["conditions"][0] = condition("Accepted", "False", 1);
    let status = patched(layout, &status).unwrap();
    assert_eq!(status["parents"][0]["conditions"][1], condition("Accepted", "False", 1));
    let stored = layout.read(status.clone());
    let cleaned = layout.patch(&stored, &layout.clean(&stored), "1").unwrap();
    assert_eq!(cleaned["status"], json!({"parents": [status["parents"][1]]}));
}

#[test]
fn a_full_list_is_left_alone_and_an_entry_that_comes_first_is_not_healthy_to_argo_cd() {
    let full = |length| vec![json!({"type": "Other", "controllerName": "example.com/other"}); length];
    assert_eq!(patched(StatusLayout::RouteParents, &json!({"parents": full(32)})), None);
    assert_eq!(patched(StatusLayout::PolicyAncestors, &json!({"ancestors": full(16)})), None);
    assert_eq!(patched(StatusLayout::GatewayConditions, &json!({"conditions": full(8)})), None);
    let first = patched(StatusLayout::PolicyAncestors, &Value::Null).unwrap();
    let last = &first["ancestors"][0]["conditions"][1];
    assert_eq!([&last["type"], &last["status"]], ["Programmed", "Unknown"]);
}

#[test]
fn an_erasure_is_mended_at_once_unless_it_is_all_that_the_other_controller_does() {
    for has_news in [true, false] {
        let (kind, verdict, id) =
            (Kind::find("gtw").unwrap(), up_to_date(), Ledger::new(SECOND).add_object(Source::GatewayApi));
        let (mut queue, start) = (Queue::new(SECOND), Instant::now());
        let mut now = start;
        for turn in 0..8 {
            let mut accepted = condition("Accepted", "True", 1);
            accepted["lastTransitionTime"] = turn.into();
            let listeners = json!([{"attachedRoutes": if has_news { turn } else { 0 }}]);
            let mut erased =
                object("edge", 1, json!({}), json!({"conditions": [accepted], "listeners": listeners}));
            erased["metadata"]["resourceVersion"] = format!("erased {turn}").into();
            let meta = Meta::of(kind, &serde_json::from_value(erased).unwrap());
            queue.observe(id, &meta, now);
            queue.consider(id, claim(&verdict), now);
            now = now.max(queue.deadline().unwrap());
            let write = queue.start(id, &meta, claim(&verdict), "2030-01-01T00:00:00Z").unwrap();
            let status =
                json!({"conditions": write.patch["status"]["conditions"], "listeners": listeners}).into();
            queue.finish(
                &write,
                Outcome::Written { resource_version: format!("written {turn}"), status },
                now,
            );
        }
        assert_eq!(now - start, if has_news { Duration::ZERO } else { 63 * SECOND });
    }
}
