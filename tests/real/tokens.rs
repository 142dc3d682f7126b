//! Accounts and their tokens, for a server with its guards on.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    support::{process::run, until},
};

const RIGHTS: &str = include_str!("../../docs/reference/security.md");

impl Cluster {
    /// Gives the server what docs/reference/security.md says that its guards need.
    pub(crate) fn allow_reviews(&self) {
        self.apply_roles(RIGHTS);
        self.await_right("create tokenreviews", "rollcall-system:rollcall");
    }

    /// Makes an account in `default`, with no rights, and returns a token of audience `rollcall`.
    pub(crate) fn account(&self, name: &str) -> String {
        self.kubectl(&format!("create serviceaccount {name}"));
        self.token("default", name, "--audience rollcall")
    }

    pub(crate) fn token(&self, namespace: &str, account: &str, flags: &str) -> String {
        self.kubectl(&format!("create token {account} -n {namespace} {flags}")).trim().to_owned()
    }

    /// Tokens that are no good, though their account's would be.
    pub(crate) fn bad_tokens(&self, account: &str) -> [(Option<String>, &'static str); 5] {
        let token = |flags| self.token("default", account, flags);
        [
            (None, "needs a bearer token"),
            (Some("made-up".to_owned()), "invalid bearer token"),
            (Some(self.backdate(&token("--audience rollcall"), 7200)), "expired"),
            (Some(token("--audience vault")), "is invalid for the target audiences"),
            (Some(token("")), "is invalid for the target audiences"),
        ]
    }

    /// Lets an account of `default` do `verb` to `resource`, such as `xdsconfigs.rollcall.dev/status`,
    /// in one namespace or in all.
    pub(crate) fn grant(&self, account: &str, verb: &str, resource: &str, namespace: Option<&str>) {
        let role = format!("{account}-{}", fastrand::u32(..));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (plural, group) = resource.split_once('.').unwrap();
        self.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": role},
            "rules": [{"apiGroups": [group], "resources": [format!("{plural}/{subresource}").trim_end_matches('/')], "verbs": [verb]}],
        }));
        let (binding, scope) = match namespace {
            Some(namespace) => (format!("rolebinding -n {namespace}"), format!("-n {namespace}")),
            None => ("clusterrolebinding".to_owned(), "-A".to_owned()),
        };
        self.kubectl(&format!(
            "create {binding} {role} --clusterrole {role} --serviceaccount default:{account}"
        ));
        self.await_right(
            &format!("{verb} {resource} --subresource={subresource} {scope}"),
            &format!("default:{account}"),
        );
    }

    fn await_right(&self, right: &str, account: &str) {
        let question = format!("auth can-i {right} --as system:serviceaccount:{account}");
        until(&question, || self.try_kubectl(&question, ""), |ran| ran.code == 0);
    }

    /// The same token as if it had been issued `seconds` earlier. The API server issues none for less
    /// than ten minutes, so this signs with the key that the test gave it.
    pub(crate) fn backdate(&self, token: &str, seconds: i64) -> String {
        let parts: Vec<_> = token.split('.').collect();
        let mut claims: Value = serde_json::from_slice(&BASE64.decode(parts[1]).unwrap()).unwrap();
        for time in ["iat", "nbf", "exp"] {
            claims[time] = json!(claims[time].as_i64().unwrap() - seconds);
        }
        let signed = format!("{}.{}", parts[0], BASE64.encode(claims.to_string()));
        let key = self.kubeconfig("admin").with_file_name("accounts.key");
        let signature = key.with_extension("signature");
        run(
            Command::new("openssl").args(["dgst", "-sha256", "-sign"]).arg(key).arg("-out").arg(&signature),
            &signed,
        )
        .ok();
        format!("{signed}.{}", BASE64.encode(fs::read(signature).unwrap()))
    }
}
