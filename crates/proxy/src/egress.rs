//! Which hosts and addresses a sandbox may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use ipnet::IpNet;
use runward_core::{Error, ErrorCode, Result, text};

/// What the entry `registries` stands for.
const REGISTRIES: &str = "pypi.org files.pythonhosted.org registry.npmjs.org registry.yarnpkg.com index.crates.io \
    static.crates.io proxy.golang.org sum.golang.org repo.maven.apache.org repo1.maven.org rubygems.org \
    index.rubygems.org conda.anaconda.org repo.anaconda.com deb.debian.org archive.ubuntu.com security.ubuntu.com";

/// Loopback, private, shared, link-local, reserved and multicast addresses, and tunnels that may lead to those.
const INTERNAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/96 64:ff9b:1::/48 100::/64 2001::/32 2002::/16 fc00::/7 fe80::/9 ff00::/8";

#[derive(Clone, Debug)]
enum Host {
    Name(String),
    /// Names that end with this, which starts with a dot.
    Below(String),
    Addresses(IpNet),
}

/// The operator's allow-list. An empty one allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Egress(Vec<(Host, Option<u16>)>);

/// The IPv4 address that an IPv6 one stands for, if it does.
fn unwrap(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(inner) if inner.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(inner.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

fn is_internal(address: IpAddr) -> bool {
    INTERNAL.split(' ').flat_map(str::parse::<IpNet>).any(|network| network.contains(&unwrap(address)))
}

/// A host as it is compared: in lower case, and without brackets or a last dot.
pub(crate) fn normal(host: &str) -> String {
    host.trim_start_matches('[').trim_end_matches([']', '.']).to_ascii_lowercase()
}

impl Egress {
    /// Adds `name`, `*.name`, an address or a network, each with an optional `:port`; or `registries`. With no port,
    /// 80 and 443 are allowed.
    pub fn allow(&mut self, entry: &str) -> Result<()> {
        let unfit = || {
            let fix = "Write a host like example.org, *.example.org or 10.0.0.5:8080, with no scheme or path; or registries.";
            Error::new(ErrorCode::Config, format!("{:?} is not a host to allow", text::clip(entry, 80)), fix)
        };
        let (host, port) = match entry.trim().rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (normal(host), Some(port.parse().map_err(|_| unfit())?))
            }
            _ => (normal(entry.trim()), None),
        };
        let is_name = |name: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            name.split('.').all(|label| !label.is_empty() && label.bytes().all(is_plain))
        };
        let addresses = host.parse().ok().or(host.parse::<IpAddr>().ok().map(IpNet::from));
        let hosts = match (host.as_str(), addresses, host.strip_prefix("*.")) {
            ("registries", ..) => REGISTRIES.split(' ').map(|name| Host::Name(name.into())).collect(),
            ("localhost", ..) => {
                let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
                loopback
                    .into_iter()
                    .map(|address| Host::Addresses(address.into()))
                    .chain([Host::Name(host)])
                    .collect()
            }
            (_, Some(addresses), _) => vec![Host::Addresses(addresses)],
            (.., Some(parent)) if is_name(parent) => vec![Host::Below(format!(".{parent}"))],
            _ if is_name(&host) => vec![Host::Name(host)],
            _ => return Err(unfit()),
        };
        self.0.extend(hosts.into_iter().map(|host| (host, port)));
        Ok(())
    }

    fn hosts(&self, port: u16) -> impl Iterator<Item = &Host> {
        let has_port =
            move |allowed: Option<u16>| allowed.map_or([80, 443].contains(&port), |allowed| allowed == port);
        self.0.iter().filter(move |entry| has_port(entry.1)).map(|entry| &entry.0)
    }

    fn names(&self, address: IpAddr, port: u16) -> bool {
        self.hosts(port)
            .any(|host| matches!(host, Host::Addresses(network) if network.contains(&unwrap(address))))
    }

    /// Whether the [`normal`] host may even be looked up, since a lookup is a way out too.
    pub(crate) fn has_host(&self, asked: &str, port: u16) -> bool {
        asked.parse().is_ok_and(|address| self.names(address, port))
            || self.hosts(port).any(|host| match host {
                Host::Name(name) => name == asked,
                Host::Below(parent) => asked.ends_with(parent),
                Host::Addresses(_) => false,
            })
    }

    /// Whether `url` is an https URL on a host that is allowed.
    pub fn has_https_url(&self, url: &str) -> bool {
        let is_allowed = |uri: hyper::Uri| {
            uri.host().is_some_and(|host| self.has_host(&normal(host), uri.port_u16().unwrap_or(443)))
        };
        url.starts_with("https://") && !url.contains(['@', '\\']) && url.parse().is_ok_and(is_allowed)
    }

    /// Resolves an https URL's host to an address that is allowed, as `host:port:address`. It blocks.
    pub fn pin(&self, url: &str) -> Result<String, String> {
        let uri: hyper::Uri = url.parse().map_err(|_| "the URL is malformed")?;
        let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(443));
        let found = (normal(host), port)
            .to_socket_addrs()
            .map_err(|error| format!("cannot look up {host}: {error}"))?;
        let allowed =
            found.map(|address| address.ip()).filter(|address| self.has_address(*address, port)).min();
        allowed
            .map(|address| format!("{host}:{port}:{address}"))
            .ok_or_else(|| format!("{host} is an internal address"))
    }

    /// Whether an address that an allowed host resolved to may be connected to.
    pub(crate) fn has_address(&self, address: IpAddr, port: u16) -> bool {
        !is_internal(address) || self.names(address, port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn egress(entries: &str) -> Egress {
        let mut egress = Egress::default();
        entries.split(',').for_each(|entry| egress.allow(entry).unwrap());
        egress
    }

    #[test]
    fn hosts_match_whole_labels_and_ports() {
        let egress = egress(" Example.ORG. ,*.cdn.test,git.test:22,registries,10.1.0.0/16:8080,[fd00::1]:81");
        for (host, port, is_allowed) in [
            ("EXAMPLE.org.", 443, true),
            ("example.org", 22, false),
            ("www.example.org", 443, false),
            ("example.org.other.test", 443, false),
            ("a.b.cdn.test", 80, true),
            ("cdn.test", 80, false),
            ("notcdn.test", 80, false),
            ("git.test", 22, true),
            ("git.test", 443, false),
            ("files.pythonhosted.org", 443, true),
            ("10.1.2.3", 8080, true),
            ("10.2.2.3", 8080, false),
            ("[fd00::1]", 81, true),
            ("203.0.113.9", 443, false),
        ] {
            assert_eq!(egress.has_host(&normal(host), port), is_allowed, "{host}:{port}");
        }
        for bad in ["", "*", "https://example.org", "example.org/path", "a b", "*example.org", "a:port"] {
            assert!(Egress::default().allow(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn internal_addresses_need_naming() {
        let named = egress("192.168.1.7");
        let internal = "127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.31.255.255 192.168.1.8 169.254.169.254 100.100.100.200 \
                        224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::127.0.0.1 2002:7f00:1::";
        for address in internal.split(' ') {
            assert!(!named.has_address(address.parse().unwrap(), 443), "{address}");
        }
        for address in ["192.168.1.7", "172.32.0.1", "203.0.113.9", "2001:db8::1"] {
            assert!(named.has_address(address.parse().unwrap(), 443), "{address}");
        }
        assert!(!named.has_address("192.168.1.7".parse().unwrap(), 22));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_ipv6_spelling_changes_what_an_address_is(address: Ipv4Addr) {
            for spelling in [format!("::ffff:{address}"), format!("64:ff9b::{address}")] {
                prop_assert_eq!(is_internal(spelling.parse().unwrap()), is_internal(address.into()));
            }
        }
    }
}
