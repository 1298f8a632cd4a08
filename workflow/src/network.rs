//! The entries of `network.allow`.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Host;

/// Such as `example.com`, `*.example.com:443`, `*`, `10.1.0.0/16:5432` or `[2001:db8::1]:443`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hosts {
    Any,
    Name(String),
    /// With its first dot.
    Under(String),
    Range(IpNet),
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a host, `*.domain` or address range, with a port if any")]
pub struct BadRule(String);

impl FromStr for Rule {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Self, BadRule> {
        let with_port = || {
            let (hosts, port) = text.rsplit_once(':')?;
            Some(Self { hosts: Hosts::parse(hosts)?, port: Some(port.parse().ok().filter(|port| *port > 0)?) })
        };
        let rule = Hosts::parse(text).map(|hosts| Self { hosts, port: None }).or_else(with_port);
        rule.ok_or_else(|| BadRule(text.to_owned()))
    }
}

impl Hosts {
    fn cover(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Under(domain), Self::Name(name) | Self::Under(name)) => name.ends_with(domain),
            (Self::Range(wide), Self::Range(narrow)) => wide.contains(narrow),
            _ => self == other,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Any);
        }
        if let Ok(range) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Range(range));
        }
        let domain = text.strip_prefix("*.");
        Some(match (Host::parse(domain.unwrap_or(text).trim_end_matches('.')).ok()?, domain) {
            (Host::Domain(name), _) if name.contains('*') => return None,
            (Host::Domain(name), None) => Self::Name(name),
            (Host::Domain(name), Some(_)) => Self::Under(format!(".{name}")),
            (Host::Ipv6(address), None) => Self::Range(IpAddr::from(address).into()),
            _ => return None,
        })
    }
}

impl Rule {
    /// A URL stands for its host and port.
    pub fn of_host_or_url(text: &str) -> Option<Self> {
        text.parse().ok().or_else(|| {
            let url = url::Url::parse(text).ok()?;
            Some(Self { hosts: Hosts::parse(url.host_str()?)?, port: url.port_or_known_default() })
        })
    }

    /// What both allow. A name and a range have nothing in common here, as no name is looked up.
    pub fn within(&self, other: &Self) -> Option<Self> {
        let hosts =
            [(self, other), (other, self)].into_iter().find(|(wide, narrow)| wide.hosts.cover(&narrow.hosts))?;
        let port = self.port.or(other.port);
        port.is_none_or(|port| other.allows_port(port)).then(|| Self { hosts: hosts.1.hosts.clone(), port })
    }

    pub fn for_any_port(&self) -> Self {
        Self { hosts: self.hosts.clone(), port: None }
    }

    /// `name` is in lower case, as a URL has it.
    pub fn allows_name(&self, name: &str, port: u16) -> bool {
        let name = name.trim_end_matches('.');
        self.allows_port(port)
            && match &self.hosts {
                Hosts::Any => true,
                Hosts::Name(own) => name == own,
                Hosts::Under(domain) => name.ends_with(domain),
                Hosts::Range(_) => false,
            }
    }

    pub fn allows_address(&self, address: IpAddr, port: u16) -> bool {
        self.allows_port(port)
            && match &self.hosts {
                Hosts::Any => true,
                Hosts::Range(range) => range.contains(&address),
                Hosts::Name(_) | Hosts::Under(_) => false,
            }
    }

    /// Whether a name that it does not list could still be allowed, by its addresses.
    pub fn is_range_for(&self, port: u16) -> bool {
        self.allows_port(port) && matches!(self.hosts, Hosts::Range(_))
    }

    fn allows_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }
}
