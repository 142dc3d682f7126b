//! The flags that make `serve` one replica of several.

use std::{net::IpAddr, time::Duration};

use http::uri::Authority;

use crate::{cli::duration, replication::election::MEMBER_PREFIX, server::replica::Settings};

const DEFAULT_MAX_CONNECTION_AGE: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Replicas")]
#[group(id = "replicas")]
pub(super) struct Args {
    /// Run as one of several replicas, whose gRPC port the others reach here
    #[arg(long, env = "ROLLCALL_ADVERTISE_ADDR", value_name = "HOST:PORT", value_parser = address, conflicts_with = "dir")]
    advertise_addr: Option<Authority>,
    /// This replica's name [default: from --advertise-addr]
    #[arg(long, env = "ROLLCALL_POD_NAME", value_name = "NAME", value_parser = pod_name)]
    pod_name: Option<String>,
    /// The UID of that Pod, which must be in the root namespace, and then owns this replica's Lease
    #[arg(long, env = "ROLLCALL_POD_UID", value_name = "UID", requires = "pod_name")]
    pod_uid: Option<String>,
    /// The longest that a stopping replica takes to shed its streams
    #[arg(long, env = "ROLLCALL_DRAIN_TIME", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    drain_time: Duration,
    /// Make proxies reconnect after this long, plus up to a fifth; 0s for never [default: 30m with replicas]
    #[arg(long, env = "ROLLCALL_MAX_CONNECTION_AGE", value_parser = duration, value_name = "DURATION")]
    max_connection_age: Option<Duration>,
}

impl Args {
    /// `None` for a server that runs alone.
    pub(super) fn settings(&self) -> Option<Settings> {
        let address = self.advertise_addr.as_ref()?.to_string();
        let name = self.pod_name.clone().unwrap_or_else(|| name_for(&address));
        Some(Settings {
            id: format!("{name}_{:016x}", fastrand::u64(..)).into(),
            name,
            address,
            pod_uid: self.pod_uid.clone(),
            drain_time: self.drain_time,
        })
    }

    pub(super) fn max_connection_age(&self) -> Option<Duration> {
        let default = self.advertise_addr.as_ref().map(|_| DEFAULT_MAX_CONNECTION_AGE);
        self.max_connection_age.or(default).filter(|age| !age.is_zero())
    }
}

/// Two processes cannot listen on one address, so a process with the same address is this one's successor.
fn name_for(address: &str) -> String {
    let name = address.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    name.trim_matches('-').to_owned()
}

fn address(text: &str) -> Result<Authority, String> {
    let example = "expected HOST:PORT, such as 10.0.0.7:18001 or [fd00::7]:18001";
    let (host, port) = text.rsplit_once(':').ok_or(example)?;
    // Kubernetes gives a pod's address with no brackets, whatever its family, and brackets suit both.
    let authority = match host.trim_matches(['[', ']']).parse() {
        Ok(ip) if IpAddr::is_unspecified(&ip) => return Err(format!("no other replica can dial {ip}")),
        Ok(IpAddr::V6(ip)) => format!("[{ip}]:{port}"),
        Ok(IpAddr::V4(ip)) => format!("{ip}:{port}"),
        Err(_) => text.to_owned(),
    };
    let is_whole = |found: &Authority| {
        found.port_u16().is_some_and(|port| port > 0) && !found.host().is_empty() && !text.contains('@')
    };
    authority.parse().ok().filter(is_whole).ok_or_else(|| example.to_owned())
}

fn pod_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    let limit = 253 - MEMBER_PREFIX.len();
    if text.len() <= limit && text.split('.').all(is_label) {
        Ok(text.to_owned())
    } else {
        Err(format!("expected a Pod's name: up to {limit} lower-case letters, digits, dashes and dots"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_address_is_taken_with_or_without_brackets() {
        for (given, dialled, name) in [
            ("10.0.0.7:1", "10.0.0.7:1", "10-0-0-7-1"),
            ("[10.0.0.7]:1", "10.0.0.7:1", "10-0-0-7-1"),
            ("fd00::7:1", "[fd00::7]:1", "fd00--7--1"),
            ("[fd00::7]:1", "[fd00::7]:1", "fd00--7--1"),
            ("A.example:1", "A.example:1", "a-example-1"),
        ] {
            assert_eq!((address(given).unwrap().as_str(), name_for(dialled).as_str()), (dialled, name));
        }
    }

    #[test]
    fn an_address_that_nobody_could_dial_is_refused() {
        for given in
            ["", "host", ":1", "host:0", "host:x", "0.0.0.0:1", "[::]:1", "http://host:1", "a@host:1"]
        {
            assert!(address(given).is_err(), "{given}");
        }
    }
}
