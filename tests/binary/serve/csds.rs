//! The Client Status Discovery Service.

use envoy_types::pb::envoy::{
    config::cluster::v3::Cluster,
    service::status::v3::{ClientStatusRequest, ClientStatusResponse},
    r#type::matcher::v3::{
        NodeMatcher, RegexMatcher, StringMatcher, StructMatcher, ValueMatcher,
        string_matcher::MatchPattern::{self, Contains, Exact, Prefix, SafeRegex, Suffix},
        struct_matcher::{PathSegment, path_segment::Segment},
        value_matcher::MatchPattern::{self as Value, BoolMatch, PresentMatch, StringMatch},
    },
};
use futures::TryStreamExt;
use prost::Message as _;
use rollcall::{
    model::resource::Protocol::{Delta, StateOfTheWorld},
    sim,
    sim::{
        Proxy,
        client::{Client, Pace},
    },
};
use tonic::Code;

use crate::{
    serve::{RUNTIME, Served, yaml},
    support::{
        config::{cluster, listener, object, refused_cluster, routes, with},
        csds::{connect, fetch, statuses},
        until,
    },
};

fn await_statuses(served: &Served, expected: &[&str]) -> ClientStatusResponse {
    let all = || fetch(served.server.grpc, ClientStatusRequest::default()).unwrap();
    until("those statuses", || statuses(&all()), |seen| seen == expected);
    all()
}

#[test]
fn csds_follows_a_resource_from_stale_to_synced_to_refused_in_both_protocols() {
    for protocol in [Delta, StateOfTheWorld] {
        let rest = object("y", &[listener("l", 80, "r"), routes("r", "b"), cluster("b", 1)]);
        let served = Served::start(
            &[("x.json", object("x", &[cluster("a", 1)]).to_string()), ("y.json", rest.to_string())],
            "",
        );
        let proxy = served.proxy("p", protocol);
        let with_a = |status| await_statuses(&served, &[status, "p b SYNCED", "p l SYNCED", "p r SYNCED"]);
        let a = |mut reply: ClientStatusResponse| reply.config.remove(0).generic_xds_configs.remove(0);
        let first = a(with_a("p a SYNCED"));

        proxy.set_pace(Pace::Held);
        served.write("x.json", object("x", &[cluster("a", 2)]));
        let sent = a(with_a("p a STALE"));
        proxy.set_pace(Pace::PROMPT);
        let acked = a(with_a("p a SYNCED"));
        assert!(acked.version_info == sent.version_info && acked.version_info != first.version_info);
        let contents = Cluster::decode(&*acked.xds_config.unwrap().value).unwrap();
        assert_eq!(contents.connect_timeout.unwrap().seconds, 2);

        served.write("x.json", object("x", &[refused_cluster("a")]));
        let refused = a(with_a("p a ERROR"));
        assert!(refused.error_state.unwrap().details.starts_with("Error adding/updating cluster(s) a:"));
        served.write("x.json", object("x", &[cluster("a", 3)]));
        assert_eq!(a(with_a("p a SYNCED")).error_state, None);
    }
}

#[test]
fn csds_calls_what_is_kept_back_not_sent_though_the_proxy_has_an_earlier_version() {
    let table = |to| [listener("l", 80, "r"), routes("r", to), cluster("a", 1)];
    let served = Served::start(&[("x.json", object("x", &table("a")).to_string())], "");
    let _proxy = served.proxy("p", Delta);
    served.server.await_verdict("x", "1 UpToDate");
    served.write("x.json", object("x", &[&table("b")[..], &[refused_cluster("b")]].concat()));
    await_statuses(&served, &["p a SYNCED", "p b ERROR", "p l SYNCED", "p r NOT_SENT"]);
}

fn text(pattern: MatchPattern) -> StringMatcher {
    StringMatcher { ignore_case: false, match_pattern: Some(pattern) }
}

fn id(pattern: MatchPattern) -> NodeMatcher {
    NodeMatcher { node_id: Some(text(pattern)), node_metadatas: Vec::new() }
}

fn regex(pattern: &str) -> NodeMatcher {
    id(SafeRegex(RegexMatcher { regex: pattern.to_owned(), engine_type: None }))
}

fn metadata(path: &str, value: Value) -> NodeMatcher {
    let path =
        path.split('.').map(|key| PathSegment { segment: Some(Segment::Key(key.to_owned())) }).collect();
    let value = Some(ValueMatcher { match_pattern: Some(value) });
    NodeMatcher { node_id: None, node_metadatas: vec![StructMatcher { path, value }] }
}

fn request(node_matchers: Vec<NodeMatcher>) -> ClientStatusRequest {
    ClientStatusRequest { node_matchers, node: None, exclude_resource_contents: true }
}

#[test]
fn csds_selects_proxies_by_id_and_metadata_and_refuses_a_matcher_that_it_cannot_honour() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let _runtime = RUNTIME.enter();
    let xds = ([127, 0, 0, 1], served.server.xds).into();
    let nodes = [("default", "web-1", "web"), ("default", "web-10", "web"), ("shop", "cart", "cart")];
    let _fleet = nodes.map(|(namespace, id, app)| {
        Client::start(xds, sim::node(namespace, id, &[("app", app)]), Proxy::new(Delta))
    });
    let found = |matchers| {
        let reply = fetch(served.server.grpc, request(matchers)).unwrap();
        assert!(
            reply
                .config
                .iter()
                .flat_map(|config| &config.generic_xds_configs)
                .all(|r| r.xds_config.is_none())
        );
        reply.config.into_iter().map(|config| config.node.unwrap().id).collect::<Vec<_>>().join(" ")
    };
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    until("all of them", || found(Vec::new()), |ids| ids == "cart web-1 web-10");

    let app = metadata("LABELS.app", StringMatch(text(Exact("web".into()))));
    let any_case = StringMatcher { ignore_case: true, ..text(Contains("AR".into())) };
    for (matchers, expected) in [
        (vec![id(Exact("web-1".into()))], "web-1"),
        (vec![id(Prefix("web".into()))], "web-1 web-10"),
        (vec![id(Suffix("0".into())), id(Exact("cart".into()))], "cart web-10"),
        (vec![id(Contains("AR".into()))], ""),
        (vec![NodeMatcher { node_id: Some(any_case), ..NodeMatcher::default() }], "cart"),
        (vec![regex(r"web-\d|art")], "web-1"),
        (vec![metadata("NAMESPACE", StringMatch(text(Exact("shop".into()))))], "cart"),
        (vec![NodeMatcher { node_id: Some(text(Suffix("1".into()))), ..app }], "web-1"),
        (vec![metadata("LABELS.absent", PresentMatch(true))], ""),
    ] {
        assert_eq!(found(matchers.clone()), expected, "{matchers:?}");
    }
    for matchers in [
        vec![regex("a)|(b")],
        vec![regex("(a{1000}){1000}")],
        vec![regex("a"); 33],
        vec![metadata("ISTIO_VERSION", PresentMatch(true))],
        vec![metadata("LABELS.app", BoolMatch(true))],
    ] {
        assert_eq!(fetch(served.server.grpc, request(matchers)).unwrap_err().code(), Code::InvalidArgument);
    }

    let requests =
        futures::stream::iter(["web-10", "web-1"].map(|name| request(vec![id(Exact(name.into()))])));
    let replies: Vec<_> = RUNTIME.block_on(async {
        let replies = connect(served.server.grpc).await.stream_client_status(requests).await.unwrap();
        replies.into_inner().try_collect().await.unwrap()
    });
    assert_eq!(replies.iter().map(statuses).collect::<Vec<_>>(), [["web-10 a SYNCED"], ["web-1 a SYNCED"]]);
}

#[test]
fn csds_refuses_a_reply_past_its_limit_and_says_how_to_get_a_smaller_one() {
    let large = with(cluster("a", 1), "alt_stat_name", "a".repeat(900 << 10));
    let served = Served::start(&[("x.json", object("x", &[large]).to_string())], "");
    let _fleet: Vec<_> = (0..40).map(|number| served.proxy(&format!("p{number}"), Delta)).collect();
    served.server.await_verdict("x", "1 UpToDate: 40/40");
    let refusal = fetch(served.server.grpc, ClientStatusRequest::default()).unwrap_err();
    assert!(
        refusal.code() == Code::ResourceExhausted && refusal.message().contains("exclude_resource_contents")
    );
    assert_eq!(fetch(served.server.grpc, request(Vec::new())).unwrap().config.len(), 40);
}
