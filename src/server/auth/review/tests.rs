//! What a real API server cannot be made to say, or cannot count exactly.

use std::convert::Infallible;

use futures::future::join_all;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

/// It allows everything, and knows the tokens `good` and `unaware`. The list has each request's spec.
fn reviewer() -> (Reviewer, Arc<Mutex<Vec<Value>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let answer = tower::service_fn(move |request: http::Request<Body>| {
        let log = log.clone();
        async move {
            let body = request.into_body().collect_bytes().await.unwrap();
            let mut review: Value = serde_json::from_slice(&body).unwrap();
            log.lock().push(review["spec"].clone());
            let user =
                json!({"username": "ci", "uid": "7", "groups": ["dev"], "extra": {"scopes": ["read"]}});
            review["status"] = match review["spec"]["token"].as_str() {
                None => json!({"allowed": true}),
                Some("good") => json!({"authenticated": true, "user": user, "audiences": ["rollcall"]}),
                Some("unaware") => json!({"authenticated": true, "user": user}),
                Some(_) => json!({"user": user, "audiences": ["rollcall"]}),
            };
            Ok::<_, Infallible>(http::Response::new(Body::from(review.to_string().into_bytes())))
        }
    });
    (Reviewer::new(Client::new(answer, "default")), asked)
}

#[tokio::test]
async fn a_yes_counts_only_if_it_is_authenticated_and_for_our_audience() {
    let (reviewer, _) = reviewer();
    for token in ["unaware", "unknown"] {
        assert!(matches!(reviewer.user(token, HERE).await, Err(Denial::Unauthenticated(_))), "{token}");
    }
}

#[tokio::test]
async fn calls_that_come_together_share_one_review_which_names_the_whole_user() {
    let (reviewer, asked) = reviewer();
    let right =
        Right { verb: "patch", resource: "a.b.c".to_owned(), subresource: "status", ..Right::default() };
    let call = async |_| reviewer.allow(&*reviewer.user("good", HERE).await?, &right).await;
    assert_eq!(join_all((0..100).map(call)).await, vec![Ok(()); 100]);
    let attributes = json!({"verb": "patch", "resource": "a", "group": "b.c", "subresource": "status"});
    assert_eq!(
        *asked.lock(),
        [
            json!({"token": "good", "audiences": ["rollcall"]}),
            json!({"user": "ci", "uid": "7", "groups": ["dev"], "extra": {"scopes": ["read"]}, "resourceAttributes": attributes}),
        ]
    );
}

#[tokio::test]
async fn strangers_are_rationed_and_do_not_keep_out_those_who_are_known() {
    let (mut reviewer, asked) = reviewer();
    let yearly = |burst: u32| {
        governor::Quota::with_period(Duration::from_hours(24 * 365))
            .unwrap()
            .allow_burst(burst.try_into().unwrap())
    };
    reviewer.by_address = Budget::new(yearly(6), yearly(3));
    reviewer.user("good", HERE).await.unwrap();
    for (address, reviews) in [(2, 3), (3, 2), (4, 0)] {
        let mut rationed = 0;
        for token in 0..10 {
            let answer = reviewer.user(&format!("{address}-{token}"), [127, 0, 0, address].into()).await;
            rationed += usize::from(answer.unwrap_err() == Denial::Busy);
        }
        assert_eq!(rationed, 10 - reviews);
    }
    reviewer.users.invalidate(&Hash::from(Sha256::digest("good"))).await;
    reviewer.user("good", HERE).await.unwrap();
    assert_eq!(asked.lock().len(), 7);
}
