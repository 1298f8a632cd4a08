//! The gateway's table of a task's connections. Each is known to the relay by a port of the gateway's address.

use std::collections::{HashMap, VecDeque};

use super::packets::Ends;

/// A connection's last segments pass after its relay has ended, so its entry stays until so many others have ended too.
const ENDED_MAX: usize = 16_384;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// The guard and the server have yet to answer.
    Dialling,
    Open,
    Ended,
}

struct Flow {
    ends: Ends,
    state: State,
}

#[derive(Default)]
pub struct Flows {
    by_port: HashMap<u16, Flow>,
    ports: HashMap<Ends, u16>,
    ended: VecDeque<u16>,
    last_port: u16,
}

impl Flows {
    /// How many have not ended.
    pub fn live(&self) -> usize {
        self.by_port.len() - self.ended.len()
    }

    pub fn find(&self, ends: Ends) -> Option<(u16, State)> {
        let port = *self.ports.get(&ends)?;
        Some((port, self.by_port.get(&port)?.state))
    }

    pub fn ends_of(&self, port: u16) -> Option<Ends> {
        self.by_port.get(&port).map(|flow| flow.ends)
    }

    /// It takes the place of an ended one between the same ends. Far fewer than 65,536 may be live.
    pub fn add(&mut self, ends: Ends) -> u16 {
        loop {
            self.last_port = self.last_port.wrapping_add(1);
            if self.last_port != 0 && !self.by_port.contains_key(&self.last_port) {
                break;
            }
        }
        self.by_port.insert(self.last_port, Flow { ends, state: State::Dialling });
        self.ports.insert(ends, self.last_port);
        self.last_port
    }

    pub fn open(&mut self, port: u16) {
        self.by_port.entry(port).and_modify(|flow| flow.state = State::Open);
    }

    /// Call it once for each that was added.
    pub fn end(&mut self, port: u16) {
        self.by_port.entry(port).and_modify(|flow| flow.state = State::Ended);
        self.ended.push_back(port);
        if self.ended.len() > ENDED_MAX
            && let Some(oldest) = self.ended.pop_front()
            && let Some(flow) = self.by_port.remove(&oldest)
            && self.ports.get(&flow.ends) == Some(&oldest)
        {
            self.ports.remove(&flow.ends);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddrV4};

    use super::*;

    #[test]
    fn a_long_connection_outlasts_any_number_of_short_ones_and_the_table_stays_bounded() {
        let end = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
        let long = Ends { from: end(1), to: end(5432) };
        let mut flows = Flows::default();
        let port = flows.add(long);
        flows.open(port);
        for number in 0..200_000_u32 {
            let short = flows.add(Ends { from: end((number % 30_000) as u16), to: end(80) });
            assert!(short != port && short != 0);
            flows.end(short);
        }
        assert!(flows.find(long) == Some((port, State::Open)));
        assert_eq!((flows.live(), flows.by_port.len(), flows.ports.len()), (1, ENDED_MAX + 1, ENDED_MAX + 1));
    }
}
