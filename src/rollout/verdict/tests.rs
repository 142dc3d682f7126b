use serde_json::{Value, json};

use super::{Claim, *};
use crate::model::{
    object::{Meta, Name, XDS_CONFIG},
    status::Status,
    view::View,
};

fn rollout(acked: u64, total: u64) -> Rollout {
    Rollout {
        generation: 1,
        phase: Phase::Served,
        progress: Progress { acked, total, rejected: 0 },
        draining: 0,
        reached: None,
        settling: None,
        unknown_reason: None,
        overdue: false,
        joining: false,
        is_frozen: false,
        waiting_for: Vec::new(),
        disconnected: Vec::new(),
        rejections: Vec::new(),
        blocked: None,
    }
}

fn reconciled(status: &str, reason: &str, count: &str, since: &str) -> Value {
    json!({
        "type": "Reconciled",
        "status": status,
        "reason": reason,
        "message": format!("{count} proxies up to date."),
        "observedGeneration": 1,
        "lastTransitionTime": since,
    })
}

/// The patch to a status that is not ours as a whole.
fn patch(conditions: &Value, rollout: &Rollout) -> Option<Value> {
    let stored = Status::from(json!({"conditions": conditions, "addresses": ["10.0.0.1"]}));
    let claim = Claim {
        verdict: &Verdict::of(rollout),
        validation: None,
        owned: false,
        counts: true,
        allow_empty: false,
    };
    stored.patch_to(&stored.with(claim, "now"))
}

#[test]
fn istios_progress_table_holds() {
    let theirs = json!({"type": "PassedValidation", "status": "True", "message": "just a test, here"});
    let stored = json!([reconciled("False", "Propagating", "1/2", "then"), theirs]);
    assert_eq!(patch(&stored, &rollout(1, 2)), None);
    for (acked, total, expected) in [
        (1, 3, reconciled("False", "Propagating", "1/3", "then")),
        (2, 2, reconciled("True", "UpToDate", "2/2", "now")),
        (2, 3, reconciled("False", "Propagating", "2/3", "then")),
    ] {
        assert_eq!(patch(&stored, &rollout(acked, total)), Some(json!({"conditions": [expected, theirs]})));
    }
    let appended = json!({"conditions": [theirs, reconciled("True", "UpToDate", "2/2", "now")]});
    assert_eq!(patch(&json!([theirs]), &rollout(2, 2)), Some(appended));
}

#[test]
fn an_observed_generation_stored_as_a_string_is_read_and_written_as_an_integer() {
    let mut stored = reconciled("True", "UpToDate", "2/2", "then");
    stored["observedGeneration"] = json!("1");
    assert_eq!(Status::from(json!({"conditions": [stored]})).reason_at(1), Some(Reason::UpToDate));
    let rewritten = json!({"conditions": [reconciled("True", "UpToDate", "2/2", "then")]});
    assert_eq!(patch(&json!([stored]), &rollout(2, 2)), Some(rewritten));
}

#[test]
fn while_settling_a_stored_verdict_stands_only_for_its_own_generation() {
    let stored = json!([reconciled("True", "UpToDate", "2/2", "then")]);
    let settling = Rollout { settling: Some(Settling::Reconnecting { expected: 2 }), ..rollout(1, 1) };
    assert_eq!(patch(&stored, &settling), None);
    let edited = patch(&stored, &Rollout { generation: 2, ..settling }).unwrap();
    assert_eq!(
        [&edited["conditions"][0]["status"], &edited["conditions"][0]["reason"]],
        ["Unknown", "Settling"]
    );
}

#[test]
fn a_duplicate_of_our_condition_does_not_survive() {
    let stored = json!([
        reconciled("False", "Propagating", "1/2", "then"),
        reconciled("True", "UpToDate", "2/2", "then")
    ]);
    assert_eq!(patch(&stored, &rollout(1, 2)), Some(json!({"conditions": [stored[0]]})));
}

#[test]
fn kstatus_sees_progress_failure_and_success() {
    let rejection = Rejection { proxy: "shop/a".into(), error: "no".into() };
    let cases = [
        (rollout(1, 2), false, Some("Reconciling")),
        (rollout(2, 2), false, None),
        (rollout(0, 0), false, Some("Reconciling")),
        (rollout(0, 0), true, None),
        (Rollout { blocked: Some("Stuck.".into()), ..rollout(1, 2) }, false, Some("Reconciling")),
        (Rollout { settling: Some(Settling::Unprocessed), ..rollout(2, 2) }, true, Some("Reconciling")),
        (Rollout { rejections: vec![rejection], ..rollout(1, 2) }, false, Some("Stalled")),
        (Rollout { phase: Phase::Invalid { serving: None }, ..rollout(0, 2) }, true, Some("Stalled")),
    ];
    for (rollout, allow_empty, raised) in cases {
        let stale = json!({"conditions": [{"type": "Stalled", "status": "True"}, {"type": "Reconciling", "status": "True"}]});
        let claim = Claim {
            verdict: &Verdict::of(&rollout),
            validation: None,
            owned: true,
            counts: true,
            allow_empty,
        };
        let status = Status::from(stale).with(claim, "now");
        let others: Vec<_> = status
            .conditions()
            .iter()
            .filter_map(|c| c["type"].as_str())
            .filter(|ty| *ty != "Reconciled")
            .collect();
        assert_eq!(
            (others, status.field("observedGeneration")),
            (Vec::from_iter(raised), &json!(1)),
            "{rollout:?}"
        );
    }
}

#[test]
fn a_message_names_three_proxies_at_most_and_is_capped() {
    let waiting_for = ["a", "b", "c", "d"].map(str::to_owned).to_vec();
    let slow = Rollout { overdue: true, waiting_for, ..rollout(1, 9) };
    assert_eq!(Verdict::of(&slow).message, "1/9 proxies up to date. Waiting for a, b, c and 5 more.");
    let rejections = vec![Rejection { proxy: "p".repeat(500), error: "\u{1b}[2J".repeat(2000) }];
    let message = Verdict::of(&Rollout { rejections, ..slow }).message;
    assert!(message.len() <= MESSAGE_LIMIT && !message.contains('\u{1b}'), "{message}");
}

#[test]
fn what_a_run_with_kstatus_left_is_not_believed_and_is_removed() {
    let left = json!({
        "observedGeneration": 1, "progress": {"acked": 9, "total": 10}, "proxies": "9/10", "waitingFor": ["a"],
        "conditions": [{"type": "Reconciling", "status": "True", "reason": "Propagating"}],
    });
    let verdict = Verdict::of(&Rollout { generation: 2, ..rollout(1, 10) });
    let claim = Claim { verdict: &verdict, validation: None, owned: false, counts: true, allow_empty: false };
    let stored = Status::from(left.clone());
    let patch = stored.patch_to(&stored.with(claim, "now")).unwrap();
    let conditions = &patch["conditions"];
    let removed = json!({"observedGeneration": null, "progress": null, "proxies": null, "waitingFor": null, "conditions": conditions});
    assert_eq!((&patch, conditions.as_array().unwrap().len()), (&removed, 1));

    let mut mixed = left;
    mixed["conditions"] = conditions.clone();
    let name = Name { kind: &XDS_CONFIG, namespace: "shop".into(), name: "x".into() };
    let view = View::new(&Meta::new(name, "uid".into(), 2, 0), &mixed.into());
    assert_eq!((view.progress, view.waiting_for), (verdict.progress, Vec::new()));
}

#[test]
fn a_stored_true_learns_of_a_drain_at_once_and_of_its_end_only_from_a_whole_count() {
    let drained = json!([reconciled("True", "UpToDate", "2/2", "then")]);
    let mut draining = drained.clone();
    draining[0]["message"] =
        json!("2/2 proxies up to date. Draining listeners may still use earlier config.");
    let becomes = |conditions: &Value| Some(json!({"conditions": conditions}));
    let joining = Rollout { joining: true, ..rollout(2, 2) };
    let uncounted = Rollout { settling: Some(Settling::Reconnecting { expected: 2 }), ..rollout(1, 1) };
    for (rollout, is_whole) in [(rollout(2, 2), true), (joining, true), (uncounted, false)] {
        let with = |draining| Rollout { draining, ..rollout.clone() };
        assert_eq!(patch(&drained, &with(1)), becomes(&draining));
        assert_eq!(patch(&draining, &with(2)), None);
        assert_eq!(patch(&draining, &with(0)), becomes(&drained).filter(|_| is_whole));
    }
    let deleted = Verdict::of(&Rollout { phase: Phase::Deleted, draining: 1, ..rollout(0, 1) });
    assert_eq!((deleted.reason, message::parse_draining(&deleted.message)), (Reason::Propagating, true));
}

#[test]
fn the_end_of_a_long_error_is_in_the_message() {
    let error = format!("the start {} the cause", "field { } ".repeat(400));
    let rejections = vec![Rejection { proxy: "p".repeat(500), error: error.clone() }];
    let progress = Progress { acked: 0, total: 9, rejected: 9 };
    let rejected = Verdict::of(&Rollout { progress, rejections, ..rollout(0, 9) });
    let blocked = Verdict::of(&Rollout { blocked: Some(error.into()), ..rollout(0, 9) });
    for text in [&rejected.message, &rejected.rejections[0].error, &blocked.message] {
        assert!(text.len() <= 1024 && text.contains("the start") && text.ends_with("the cause"), "{text}");
    }
    assert_eq!(message::parse_count(&rejected.message), Some(progress));
}
