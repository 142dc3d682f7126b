use proptest::prelude::*;
use serde_json::json;

use super::*;

const METRICS: &str = "\
# TYPE pilot_inbound_updates counter
pilot_inbound_updates{type=\"config\"} 41
pilot_inbound_updates{type=\"eds\"} 9
pilot_pushcontext_init_seconds_sum 0.25
pilot_pushcontext_init_seconds_count 12
pilot_total_xds_rejects{type=\"cds\"} 1
pilot_total_xds_rejects{type=\"rds\"} 2
pilot_xds_rds_reject{err=\"a } b\",node=\"web.shop\"} 1
process_start_time_seconds 1.70000000025e+09
";
const CONFIGZ: &str =
    r#"[{"metadata":{"name":"a","uid":"u1","generation":3},"spec":{}},{"metadata":{"name":"b"}}]"#;

fn syncz(acked: &str) -> Vec<u8> {
    let clusters = json!({"type.googleapis.com/envoy.config.cluster.v3.Cluster": {"acked": acked}});
    let proxies =
        json!([{"proxy": "rollcall.istio-system"}, {"proxy": "web-1.v2.shop", "resources": clusters}]);
    proxies.to_string().into_bytes()
}

#[test]
fn rejects_are_counted_by_type_and_a_missing_series_is_zero() {
    let expected = Counters {
        started: 1_700_000_000_250,
        contexts: 12,
        context_seconds: 0.25,
        events: 41,
        rejects: [1, 0, 0, 2, 0, 0, 0, 0, 0],
        ..Counters::default()
    };
    assert_eq!(Counters::parse(METRICS.as_bytes()).unwrap(), expected);
}

#[test]
fn a_version_ends_where_the_uuid_begins_though_both_are_digits() {
    let connections =
        Connection::parse_all(&syncz("2026-01-02T03:04:05Z/2512345678-1234-4234-8234-123456789012"));
    let [web] = &connections.unwrap()[..] else { panic!("the debug stream should be left out") };
    assert_eq!((web.name().as_str(), web.witness()), ("shop/web-1.v2", Some(25)));
}

#[test]
fn derived_objects_are_left_out_of_a_listing() {
    assert_eq!(
        Listing::parse(CONFIGZ.as_bytes()).unwrap().versions,
        [("u1".to_owned(), Listed { generation: 3, resource_version: None })].into()
    );
}

#[test]
fn a_proxy_is_ruled_out_only_by_a_gauge_that_names_every_refuser() {
    let suspects = |extra: &str, ty| {
        let refusers = Refusers::parse(format!("{METRICS}{extra}").as_bytes());
        ["shop/web", "shop/db"].map(|proxy| refusers.may_include(ty, proxy))
    };
    assert_eq!(suspects("", Type::Routes), [true, false]);
    assert_eq!(suspects("", Type::Secrets), [true, true]);
    assert_eq!(
        suspects("pilot_xds_rds_reject{otel_metric_overflow=\"true\"} 1\n", Type::Routes),
        [true, true]
    );
}

#[test]
fn no_prefix_of_a_reply_is_accepted() {
    let syncz = syncz("t/112345678-1234-4234-8234-123456789012");
    assert!((0..METRICS.len()).all(|end| Counters::parse(&METRICS.as_bytes()[..end]).is_err()));
    assert!((0..CONFIGZ.len()).all(|end| Listing::parse(&CONFIGZ.as_bytes()[..end]).is_err()));
    assert!((0..syncz.len()).all(|end| Connection::parse_all(&syncz[..end]).is_err()));
}

#[test]
fn replies_of_another_shape_are_refused() {
    let errors = [
        Counters::parse(b"go_goroutines 3\nprocess_start_time_seconds 5\n").err(),
        Counters::parse(METRICS.replace(" 12", " NaN").as_bytes()).err(),
        Listing::parse(br#"{"items":[]}"#).err(),
        Listing::parse(br#"[{"metadata":{"name":"a"}}]"#).err(),
        Connection::parse_all(br#"[{"id":"web.shop"}]"#).err(),
        Connection::parse_all(br#"[{"proxy":"web.shop","cluster_sent":"abc"}]"#).err(),
        Connection::parse_all(&syncz("12345678-1234-4234-8234-123456789012")).err(),
        Connection::parse_all(&syncz("t/1234567890123456789012345678901234567890")).err(),
    ];
    for (index, error) in errors.iter().enumerate() {
        assert!(matches!(error, Some(Error::Shape(_))), "case {index} gave {error:?}");
    }
}

proptest! {
    #[test]
    fn text_without_a_slash_is_never_a_nonce(text in "[^/]{1,60}") {
        prop_assert!(Connection::parse_all(&syncz(&text)).is_err());
    }
}
