//! What `wait -f` does with each kind in its files.

/// The kinds of a group that are config for proxies.
enum Kinds {
    AllBut(&'static [&'static str]),
    Only(&'static [&'static str]),
}

/// Skipping one of these kinds would pass a change that the proxies may not have.
const PROXY_CONFIG: [(&str, Kinds); 10] = [
    ("gateway.networking.k8s.io", Kinds::AllBut(&["GatewayClass", "ReferenceGrant"])),
    ("gateway.networking.x-k8s.io", Kinds::AllBut(&["XMesh"])),
    ("gateway.envoyproxy.io", Kinds::AllBut(&["EnvoyProxy"])),
    ("aigateway.envoyproxy.io", Kinds::AllBut(&["GatewayConfig"])),
    ("gateway.kgateway.dev", Kinds::AllBut(&["GatewayParameters"])),
    ("gateway.solo.io", Kinds::AllBut(&[])),
    ("gloo.solo.io", Kinds::Only(&["Upstream", "UpstreamGroup"])),
    ("projectcontour.io", Kinds::Only(&["HTTPProxy", "ExtensionService"])),
    ("getambassador.io", Kinds::Only(&["Host", "Listener", "Mapping", "TCPMapping", "TLSContext"])),
    ("cilium.io", Kinds::Only(&["CiliumEnvoyConfig", "CiliumClusterwideEnvoyConfig"])),
];

/// Kubernetes' own groups under `k8s.io`. Others there, such as Gateway API's, belong to CRDs.
const BUILT_IN: [&str; 15] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
    "storagemigration",
];

/// Whether rollcall tracks a kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Tracking {
    Tracked,
    Untracked,
    /// It has a status, and no server's announcement can be read.
    Unknown,
    /// It is tracked, but has no status to hold a verdict.
    NoStatus,
    /// The cluster lacks its CRD, and no server's announcement rules out that it is tracked.
    NotInstalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Await,
    AwaitUnsure,
    Skip(&'static str),
    Refuse(&'static str),
}

/// Whether a CRD could have this group. No other kind can be tracked.
pub(super) fn is_custom(group: &str) -> bool {
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN.contains(&name))
}

pub(super) fn choose(group: &str, kind: &str, tracking: Tracking) -> Choice {
    match tracking {
        Tracking::Tracked => Choice::Await,
        Tracking::Unknown => Choice::AwaitUnsure,
        Tracking::NoStatus => Choice::Refuse("has no status subresource, so only --server can wait for it"),
        Tracking::NotInstalled => Choice::Refuse("is of a kind that the cluster does not have"),
        Tracking::Untracked if is_proxy_config(group, kind) => {
            Choice::Refuse("is config for proxies, and nothing tracks it")
        }
        Tracking::Untracked => Choice::Skip("rollcall does not track its kind"),
    }
}

fn is_proxy_config(group: &str, kind: &str) -> bool {
    PROXY_CONFIG.iter().filter(|(name, _)| *name == group).any(|(_, kinds)| match kinds {
        Kinds::AllBut(others) => !others.contains(&kind),
        Kinds::Only(kinds) => kinds.contains(&kind),
    })
}
