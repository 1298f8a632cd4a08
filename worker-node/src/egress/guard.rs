//! Decides where a connection may go. Whoever asks connects to the addresses that were checked, with no second lookup.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use droveway_workflow::network::Rule;
use droveway_workflow::{Failure, code};
use ipnet::IpNet;
use url::Host;

const ANY_PORT: u16 = 0;
/// It stands for the worker's own loopback, which is closed like any local address.
pub const WORKERS_HOST: &str = "host.droveway.internal";

static CLOSED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let private =
        ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10", "64:ff9b:1::/48"];
    let local = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "::/96", "fe80::/10"];
    let to_many = ["224.0.0.0/3", "ff00::/8"];
    [&private[..], &local, &to_many].concat().iter().filter_map(|range| range.parse().ok()).collect()
});

/// An IPv6 address that stands for an IPv4 one, by mapping, NAT64 or 6to4, is judged as that one.
fn canonical(address: IpAddr) -> IpAddr {
    let IpAddr::V6(long) = address else { return address };
    match long.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address,
    }
}

#[derive(Clone)]
pub struct Guard {
    /// The closed ranges that the operator has opened.
    pub opened: Arc<[IpNet]>,
    /// What the node narrows that to, if it does.
    pub rules: Option<Arc<[Rule]>>,
    /// For a build: the hosts and ports of the operator's package indexes, which are open whatever their addresses.
    pub indexes: Arc<[(Host, u16)]>,
}

impl Guard {
    pub fn is_open(&self, address: IpAddr) -> bool {
        let address = canonical(address);
        let holds = |range: &IpNet| range.contains(&address);
        self.opened.iter().any(holds) || !CLOSED.iter().any(holds)
    }

    fn has_rule(&self, test: impl Fn(&Rule) -> bool) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.iter().any(test))
    }

    fn lists_name(&self, host: &Host, port: u16) -> bool {
        matches!(host, Host::Domain(name) if self.has_rule(|rule| rule.allows_name(name, port)))
    }

    /// The addresses to connect to.
    pub async fn resolve(&self, host: &Host, port: u16) -> Result<Vec<SocketAddr>, Failure> {
        let addresses: Vec<SocketAddr> = match host {
            Host::Ipv4(address) => vec![(*address, port).into()],
            Host::Ipv6(address) => vec![(*address, port).into()],
            // Even a lookup carries data out, to whoever serves the domain.
            Host::Domain(_) if !self.lists_name(host, port) && !self.has_rule(|rule| rule.is_range_for(port)) => {
                return Err(not_listed(host, port));
            }
            Host::Domain(name) if name.trim_end_matches('.') == WORKERS_HOST => {
                vec![(Ipv4Addr::LOCALHOST, port).into()]
            }
            Host::Domain(name) => tokio::net::lookup_host((name.as_str(), port))
                .await
                .map_err(|cause| Failure::new(code::NETWORK, format!("{name} does not resolve: {cause}")))?
                .collect(),
        };
        self.judge(host, port, &addresses).map(|()| addresses)
    }

    /// Whether the name resolves, and may be reached on some port.
    pub async fn check_name(&self, name: &str) -> Result<(), Failure> {
        let rules = self.rules.as_ref().map(|rules| rules.iter().map(Rule::for_any_port).collect());
        Self { rules, ..self.clone() }.resolve(&Host::Domain(name.to_owned()), ANY_PORT).await.map(drop)
    }

    /// One address that may not be reached refuses the whole name.
    fn judge(&self, host: &Host, port: u16, addresses: &[SocketAddr]) -> Result<(), Failure> {
        if self.indexes.iter().any(|(index, own)| index == host && [*own, ANY_PORT].contains(&port)) {
            return Ok(());
        }
        let mut addresses = addresses.iter().map(|address| canonical(address.ip()));
        let is_listed = |address| self.has_rule(|rule| rule.allows_address(address, port));
        if !self.lists_name(host, port) && !addresses.clone().all(is_listed) {
            return Err(not_listed(host, port));
        }
        addresses.find(|address| !self.is_open(*address)).map_or(Ok(()), |address| {
            let named =
                if let Host::Domain(name) = host { format!("{name} is {address}, which") } else { address.to_string() };
            Err(Failure::new(
                code::EGRESS,
                format!("{named} is a private or local address; only the worker's --allow-net can open its range"),
            ))
        })
    }
}

fn not_listed(host: &Host, port: u16) -> Failure {
    let port = if port == ANY_PORT { String::new() } else { format!(":{port}") };
    Failure::new(code::EGRESS, format!("{host}{port} is not in the node's `network.allow`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(opened: &[&str], rules: Option<&[&str]>, name: &str, addresses: &[&str]) -> bool {
        let guard = Guard {
            opened: opened.iter().map(|range| range.parse().unwrap()).collect(),
            rules: rules.map(|rules| rules.iter().map(|rule| rule.parse().unwrap()).collect()),
            indexes: [("index.test", 443), ("other.test", 8080)]
                .map(|(name, port)| (Host::Domain(name.into()), port))
                .into(),
        };
        let addresses: Vec<_> = addresses.iter().map(|text| SocketAddr::new(text.parse().unwrap(), 443)).collect();
        guard.judge(&Host::parse(name).unwrap(), 443, &addresses).is_ok()
    }

    #[test]
    fn each_closed_range_is_closed_to_its_edges_and_no_further() {
        let closed = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255 \
            169.254.0.0 169.254.169.254 172.16.0.0 172.31.255.255 192.168.0.0 192.168.255.255 192.0.0.192 224.0.0.1 255.255.255.255 \
            :: ::1 fc00:: fdff::1 fe80::1 febf::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 \
            64:ff9b:1::1 2002:a00:1::";
        let open = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 \
            169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 2001:db8::1 ::ffff:203.0.113.1 64:ff9b::cb00:7101";
        for (addresses, is_open) in [(closed, false), (open, true)] {
            for address in addresses.split(' ') {
                assert_eq!(allows(&[], None, "a.test", &[address]), is_open, "{address}");
            }
        }
    }

    #[test]
    fn one_closed_address_refuses_a_name_and_only_the_operator_opens_it() {
        let both = ["203.0.113.1", "10.1.2.3"];
        assert!(!allows(&[], None, "a.test", &both));
        assert!(!allows(&[], Some(&["a.test", "10.0.0.0/8", "*"]), "a.test", &both));
        assert!(!allows(&["10.2.0.0/16"], None, "a.test", &both));
        assert!(allows(&["10.1.0.0/16"], None, "a.test", &both));
        assert!(allows(&["10.1.0.0/16"], None, "a.test", &["::ffff:10.1.2.3"]));
    }

    #[test]
    fn an_index_is_open_under_its_own_name_and_on_its_own_port() {
        assert!(allows(&[], None, "index.test", &["10.1.2.3"]));
        assert!(!allows(&[], None, "other.test", &["10.1.2.3"]));
        assert!(!allows(&[], None, "10.1.2.3", &["10.1.2.3"]));
    }

    #[test]
    fn a_nodes_rules_narrow_by_name_range_and_port() {
        let cases = [
            ("*.a.test:443", "x.A.test.", true),
            ("*.a.test", "a.test", false),
            ("*.a.test", "xa.test", false),
            ("a.test:80", "a.test", false),
            ("a.test", "203.0.113.1", false),
            ("203.0.113.0/24:443", "b.test", true),
            ("203.0.114.0/24", "b.test", false),
            ("*:443", "203.0.113.1", true),
        ];
        for (rule, name, is_allowed) in cases {
            assert_eq!(allows(&[], Some(&[rule]), name, &["203.0.113.1"]), is_allowed, "{rule} {name}");
        }
        assert!(!allows(&[], Some(&[]), "a.test", &["203.0.113.1"]));
    }
}
