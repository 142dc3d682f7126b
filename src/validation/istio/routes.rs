//! Finds what makes Istio's webhook refuse a `VirtualService`, or Envoy refuse the route that istiod makes of it.

use std::sync::LazyLock;

use regex::Regex;

use super::{Faults, Field, re2};
use crate::model::finding::quote;

/// istiod gives a route no action if it has any other redirect code.
const REDIRECT_CODES: [f64; 6] = [0.0, 301.0, 302.0, 303.0, 307.0, 308.0];
const MAX_REGEX_BYTES: usize = 1024;
const MAX_HEADER_BYTES: usize = 16384;

/// Pairs of fields that an HTTP rule cannot have together.
const CONFLICTS: [(&str, &str); 10] = [
    ("route", "redirect"),
    ("route", "directResponse"),
    ("route", "delegate"),
    ("redirect", "directResponse"),
    ("redirect", "delegate"),
    ("redirect", "rewrite"),
    ("redirect", "fault"),
    ("directResponse", "rewrite"),
    ("directResponse", "fault"),
    ("mirror", "mirrors"),
];

/// What Envoy takes a `%` in a header's value to begin: another `%`, or a command such as `%REQ(host):8%`.
static SUBSTITUTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"%%|%[A-Z][A-Z0-9_]*(\(.*?\))?(:[0-9]+)?%").expect("the pattern is valid"));

pub(super) fn check(spec: &Field<'_>, faults: &mut Faults) {
    if !["http", "tls", "tcp"].iter().any(|key| spec.has_content(key)) {
        faults.add(spec, "needs at least one rule under http, tls or tcp");
    }
    hosts(spec, faults);
    for rule in spec.get("http").items() {
        action(&rule, faults);
        options(&rule, faults);
        rule.get("match").items().for_each(|conditions| matchers(&conditions, faults));
        for holder in rule.get("route").items().chain([rule.clone()]) {
            headers(&holder.get("headers"), faults);
        }
        weights(&rule.get("route"), faults);
    }
    for rule in spec.get("tls").items().chain(spec.get("tcp").items()) {
        if !rule.has_content("route") {
            faults.add(&rule, "needs a route");
        }
        weights(&rule.get("route"), faults);
    }
}

fn hosts(spec: &Field<'_>, faults: &mut Faults) {
    if !spec.has_content("hosts") {
        for key in ["gateways", "tls", "tcp"].into_iter().filter(|key| spec.has_content(key)) {
            faults.add(
                &spec.get(key),
                "needs hosts; a VirtualService without them is a delegate, with http rules only",
            );
        }
    }
    let is_for_sidecars =
        !spec.has_content("gateways") || spec.get("gateways").items().any(|name| name.text() == "mesh");
    for host in spec.get("hosts").items().filter(|host| is_for_sidecars && host.text() == "*") {
        faults.add(&host, "\"*\" is allowed only for gateways, and this route also applies to sidecars");
    }
}

fn action(rule: &Field<'_>, faults: &mut Faults) {
    if !["route", "redirect", "directResponse", "delegate"].iter().any(|key| rule.has_content(key)) {
        faults.add(rule, "needs one of route, redirect, directResponse and delegate");
    }
    if let Some((a, b)) = CONFLICTS.iter().find(|(a, b)| rule.has_content(a) && rule.has_content(b)) {
        faults.add(&rule.get(b), format!("only one of {a} and {b} may be set"));
    }
    let code = rule.get("redirect").get("redirectCode");
    if code.json.as_f64().is_some_and(|code| !REDIRECT_CODES.contains(&code)) {
        faults.add(&code, format!("must be 301, 302, 303, 307 or 308, found {}", code.json));
    }
    within(&rule.get("directResponse").get("status"), 200.0, 599.0, faults);
}

fn options(rule: &Field<'_>, faults: &mut Faults) {
    let (rewrite, fault, retries) = (rule.get("rewrite"), rule.get("fault"), rule.get("retries"));
    let by_regex = rewrite.get("uriRegexRewrite");
    if by_regex.is_set() && rewrite.has_content("uri") {
        faults.add(&by_regex, "only one of uri and uriRegexRewrite may be set");
    } else if by_regex.is_set() {
        regex(&by_regex.get("match"), faults);
    }
    within(&fault.get("abort").get("httpStatus"), 200.0, 599.0, faults);
    let sampled = [fault.get("abort"), fault.get("delay")].into_iter().chain(rule.get("mirrors").items());
    for share in sampled.map(|sampled| sampled.get("percentage")).chain([rule.get("mirrorPercentage")]) {
        within(&share.get("value"), 0.0, 100.0, faults);
    }
    let attempts = retries.get("attempts");
    within(&attempts, 0.0, i32::MAX.into(), faults);
    let has_policy =
        ["perTryTimeout", "retryOn", "retryRemoteLocalities"].iter().any(|key| retries.has_content(key));
    if has_policy && attempts.json.as_f64().unwrap_or_default() == 0.0 {
        faults.add(&attempts, "must be at least 1 for the other retry settings to apply");
    }
    rule.get("corsPolicy").get("allowOrigins").items().for_each(|origin| matcher(&origin, faults));
}

fn within(field: &Field<'_>, least: f64, most: f64, faults: &mut Faults) {
    if field.json.as_f64().is_some_and(|number| !(least..=most).contains(&number)) {
        faults.add(field, format!("must be from {least} to {most}, found {}", field.json));
    }
}

fn weights(route: &Field<'_>, faults: &mut Faults) {
    let weights: Vec<_> = route.items().map(|target| target.get("weight")).collect();
    let total: f64 = weights.iter().filter_map(|weight| weight.json.as_f64()).map(f64::abs).sum();
    for weight in &weights {
        within(weight, 0.0, i32::MAX.into(), faults);
    }
    if weights.len() > 1 && total == 0.0 {
        faults.add(route, "has several destinations, so at least one needs a weight above 0");
    } else if total > u32::MAX.into() {
        faults.add(route, format!("the weights must add up to at most {}", u32::MAX));
    }
}

fn matchers(conditions: &Field<'_>, faults: &mut Faults) {
    // An empty prefix is allowed for the URI alone.
    if conditions.get("uri").has("regex") {
        matcher(&conditions.get("uri"), faults);
    }
    for key in ["scheme", "method", "authority"] {
        matcher(&conditions.get(key), faults);
    }
    for key in ["headers", "withoutHeaders", "queryParams"] {
        for (_, text) in conditions.get(key).entries() {
            // istiod turns this into a test of whether the header is present.
            if key != "withoutHeaders" || text.json["regex"] != "*" {
                matcher(&text, faults);
            }
        }
    }
}

fn matcher(text: &Field<'_>, faults: &mut Faults) {
    if text.json["prefix"] == "" {
        faults.add(&text.get("prefix"), "must not be empty");
    }
    if text.has("regex") {
        regex(&text.get("regex"), faults);
    }
}

fn regex(field: &Field<'_>, faults: &mut Faults) {
    let pattern = field.text();
    if pattern.is_empty() || pattern.len() > MAX_REGEX_BYTES {
        faults.add(field, format!("must be a regular expression of 1 to {MAX_REGEX_BYTES} bytes"));
    } else if let Some(cause) = re2::fault(pattern) {
        faults.add(field, format!("{} is not in RE2's syntax: {cause}", quote(pattern)));
    }
}

/// A header's value may be a secret, so no finding quotes it.
fn headers(headers: &Field<'_>, faults: &mut Faults) {
    for (direction, operations) in headers.entries() {
        for (name, value) in operations.get("add").entries().chain(operations.get("set").entries()) {
            // istiod turns this into a rewrite of the authority.
            if direction != "request" || !["host", ":authority"].contains(&&*name.to_ascii_lowercase()) {
                header_name(name, &value, faults);
            }
            if value.text().contains(['\n', '\r', '\0']) || value.text().len() > MAX_HEADER_BYTES {
                faults.add(&value, format!("must be one line of at most {MAX_HEADER_BYTES} bytes"));
            } else if SUBSTITUTION.split(value.text()).any(|literal| literal.contains('%')) {
                faults.add(&value, "Envoy reads % as the start of a %COMMAND%; write %% for a percent sign");
            }
        }
        operations.get("remove").items().for_each(|name| header_name(name.text(), &name, faults));
    }
}

fn header_name(name: &str, field: &Field<'_>, faults: &mut Faults) {
    if name.is_empty() || name.starts_with(':') || name.eq_ignore_ascii_case("host") {
        faults.add(field, format!("Envoy does not let a route change the header {}", quote(name)));
    }
}
