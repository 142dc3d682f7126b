//! The sockets that a listener binds.

use std::net::{IpAddr, SocketAddr};

use prost_reflect::{DynamicMessage, Value};

use super::dynamic::{child, children, get, text};

/// Gives forms such as `tcp://[::1]:80` and `unix:///run/envoy.sock`, sorted.
pub(super) fn of(listener: &DynamicMessage) -> Vec<String> {
    if child(listener, "api_listener").is_some() {
        return Vec::new();
    }
    let mut sockets: Vec<_> = std::iter::once(listener)
        .chain(children(listener, "additional_addresses"))
        .filter_map(|holder| socket(child(holder, "address")?))
        .collect();
    sockets.sort();
    sockets.dedup();
    sockets
}

fn socket(address: &DynamicMessage) -> Option<String> {
    if let Some(pipe) = child(address, "pipe") {
        return Some(format!("unix://{}", text(pipe, "path")));
    }
    let socket = child(address, "socket_address")?;
    // Port 0 asks for any free port, so it collides with nothing.
    let port = u16::try_from(get(socket, "port_value")?.as_u32()?).ok().filter(|port| *port != 0)?;
    let scheme = if get(socket, "protocol") == Some(&Value::EnumNumber(1)) { "udp" } else { "tcp" };
    let host = text(socket, "address");
    let place = host
        .parse::<IpAddr>()
        .map_or_else(|_| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string());
    Some(match text(socket, "network_namespace_filepath") {
        "" => format!("{scheme}://{place}"),
        namespace => format!("{scheme}://{place} in {namespace}"),
    })
}
