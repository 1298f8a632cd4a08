//! A task's name server. It passes no query on, and looks a name up only if the guard could allow it.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use url::Host;

use super::dialer::Dialer;

/// A stand-in never changes, and each connection looks its name up anew.
const TTL_SECONDS: u32 = 60;

/// `None` if the bytes are no query. No name has a record of any type but A.
pub async fn answer(query: &[u8], dialer: &Dialer) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let [question] = &query.questions[..] else { return None };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    if question.qtype == QTYPE::TYPE(TYPE::A) {
        match address_of(&question.qname.to_string(), dialer).await {
            Ok(address) => {
                let record = RData::A(address.into());
                reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, record));
            }
            Err(code) => *reply.rcode_mut() = code,
        }
    }
    reply.build_bytes_vec().ok()
}

async fn address_of(name: &str, dialer: &Dialer) -> Result<Ipv4Addr, RCODE> {
    let Ok(Host::Domain(name)) = Host::parse(name) else { return Err(RCODE::NameError) };
    dialer.stand_in_for(&name).await.map_err(|failure| {
        // The standard library tells a passing fault of the worker's resolver by no more than its text.
        if failure.message.contains("Temporary failure") { RCODE::ServerFailure } else { RCODE::NameError }
    })
}
