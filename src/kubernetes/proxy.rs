//! Which proxy reaches the API server, by kubectl's rules.

use std::net::IpAddr;

use anyhow::Context as _;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// The kubeconfig's `proxy-url`, or else the one that the environment names for `server`.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Uri>> {
    // The errors leave the URL out, since it may hold a password.
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse(url).context("the kubeconfig's proxy-url cannot be used").map(Some);
    }
    let set = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .find_map(|name| variable(name).filter(|it| !it.is_empty()))
    };
    let is_plain = server.scheme_str() == Some("http");
    let (name, default_port) = if is_plain { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let port = server.port_u16().unwrap_or(default_port);
    let url = set(name).filter(|_| !is_exempt(server, port, &set("NO_PROXY").unwrap_or_default()));
    url.map(|url| parse(&url).with_context(|| format!("{name} cannot be used"))).transpose()
}

fn parse(url: &str) -> anyhow::Result<Uri> {
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let url: Uri = url.parse().ok().context("it is not a URL")?;
    // kube's own refusals would print the URL, and it drops a SOCKS password without a word.
    match url.scheme_str() {
        Some("http" | "https") => {}
        Some("socks5" | "socks5h") => {
            let has_user = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
            anyhow::ensure!(!has_user, "a SOCKS proxy with a user or a password is not supported");
        }
        _ => anyhow::bail!("its scheme is not http, https or socks5"),
    }
    Ok(url)
}

fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return true;
    }
    // The matcher knows addresses, networks and domains. It lacks ports, wildcards and "subdomains only".
    no_proxy.split(',').map(str::trim).any(|entry| {
        let pattern = entry.strip_suffix(&format!(":{port}")).filter(|_| entry.parse::<IpAddr>().is_err());
        let pattern = pattern.unwrap_or(entry).trim_matches(['[', ']']).trim_start_matches('*');
        let is_parent = pattern.strip_prefix('.').is_some_and(|domain| domain.eq_ignore_ascii_case(host));
        let matcher = Matcher::builder().all("http://proxy").no(pattern).build();
        entry == "*" || (!is_parent && matcher.intercept(server).is_none())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        choose(&server.parse().unwrap(), proxy_url, variable).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_proxied) in [
            ("api.example.com", "", true),
            ("api.example.com", "other.test,", true),
            ("api.example.com", "other.test, example.com,", false),
            ("api.example.com", "ample.com", true),
            ("api.example.com", ".example.com", false),
            ("api.example.com", "*.EXAMPLE.com", false),
            ("example.com", ".example.com", true),
            ("api.example.com", "example.com:443", false),
            ("api.example.com:6443", "example.com:443", true),
            ("10.1.2.3:6443", "10.0.0.0/8", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", false),
            ("10.1.2.3:6443", "10.2.0.0/16,10.1.2.3:1", true),
            ("10.1.2.3", "*", false),
            ("[fd00::443]", "fd00::443", false),
            ("[fd00::1]:6443", "[fd00::1]:6443", false),
            ("localhost:6443", "", false),
            ("127.0.0.2:6443", "", false),
            ("[::1]:6443", "", false),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
            let expected = is_proxied.then(|| "http://proxy:3128/".to_owned());
            assert_eq!(
                chosen(&format!("https://{server}"), None, &variables),
                expected,
                "{server} {no_proxy}"
            );
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_without_its_password() {
        for (url, cause) in [
            ("socks5://me:hunter2@p:1080", "with a user or a password"),
            ("ftp://me:hunter2@p", "its scheme is not"),
            ("http://me:hunter2@p q", "not a URL"),
        ] {
            let error = choose(&"https://a".parse().unwrap(), Some(url), |_| None).unwrap_err();
            let text = format!("{error:#}");
            assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn proxy_url_wins_over_the_environment_and_each_scheme_has_its_own_variable() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "http://me:pw@lower"), ("NO_PROXY", "b")];
        assert_eq!(chosen("https://a", None, &variables).unwrap(), "http://me:pw@lower/");
        assert_eq!(chosen("http://a", None, &variables), None);
        for server in ["https://b", "https://127.0.0.1"] {
            assert_eq!(chosen(server, Some("socks5://own:1080"), &variables).unwrap(), "socks5://own:1080/");
        }
    }
}
