//! The proxy that the environment names, or else the system's settings. The HTTP library would drop one that it cannot
//! read, and dial directly.

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Proxy, Url};

use crate::TransportError;

/// The proxy through which to reach `url`, if there is one.
pub fn for_url(url: &str) -> Result<Option<Proxy>, TransportError> {
    let first_set = |names: &[&'static str]| {
        names
            .iter()
            .find_map(|&name| Some((name, std::env::var(name).ok().filter(|it| !it.trim().is_empty())?)))
    };
    let is_exempted = first_set(&["NO_PROXY", "no_proxy"]).is_some_and(|(_, list)| is_exempt(url, &list));
    let Some((name, value)) = first_set(&["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]) else {
        return Ok(of_system(url).filter(|_| !is_exempted));
    };
    if is_exempted {
        return Ok(None);
    }
    // The value may hold a password, so no message quotes it.
    parse(value.trim()).map(Some).map_err(|problem| TransportError::Proxy(format!("{name} {problem}")))
}

/// Only Windows and macOS have such settings. Like their own programs, it reaches this machine directly.
fn of_system(url: &str) -> Option<Proxy> {
    let proxy = Matcher::from_system()
        .intercept(&url.parse().ok()?)
        .filter(|_| !is_exempt(url, "localhost,127.0.0.0/8,::1"))?;
    Proxy::all(proxy.uri().to_string()).ok()
}

fn is_exempt(url: &str, list: &str) -> bool {
    let matcher = Matcher::builder().all("http://proxy").no(list).build();
    // The library takes `*` to mean every name, and no IP address.
    list.split(',').any(|entry| entry.trim() == "*")
        || url.parse().is_ok_and(|url| matcher.intercept(&url).is_none())
}

fn parse(value: &str) -> Result<Proxy, &'static str> {
    const MALFORMED: &str = "is not an address such as http://user:password@proxy:3128";
    let (scheme, rest) = value.split_once("://").unwrap_or(("http", value));
    match &*scheme.to_ascii_lowercase() {
        "http" | "socks5" | "socks5h" => {}
        "https" => {
            return Err(
                "asks for TLS to the proxy itself, which Fedra does not speak; use the proxy's http:// port, through which the traffic is still encrypted",
            );
        }
        _ => return Err("must begin with http://, socks5:// or socks5h://"),
    }
    // People write a Windows domain's backslash, and a password's `@` or `#`, as they are.
    let (credentials, host) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) =
        credentials.split_once(':').map_or((credentials, None), |(user, password)| (user, Some(password)));
    let mut url = Url::parse(&format!("{scheme}://{host}")).ok().filter(Url::has_host).ok_or(MALFORMED)?;
    url.set_username(user).and_then(|()| url.set_password(password)).map_err(|()| MALFORMED)?;
    let is_usable = Matcher::builder()
        .all(url.as_str())
        .build()
        .intercept(&"https://host".parse().expect("it is valid"))
        .is_some();
    Proxy::all(url).ok().filter(|_| is_usable).ok_or(MALFORMED)
}
