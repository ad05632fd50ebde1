//! Slaves' connections. Each keeps its order, and either end may hear late that it has broken.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use ringmq::broker::api::PeerId;
use ringmq::broker::features::replication::{Call, Reply};

/// A slave's end of a connection.
pub struct Link {
    peer: PeerId,
    pub master: usize,
    pub has_resumed: bool,
    timeout: Duration,
    unanswered: usize,
    /// Since when it has been waiting for a reply.
    waiting_since: Instant,
}

impl Link {
    pub fn new(peer: PeerId, master: usize, timeout: Duration, now: Instant) -> Self {
        Self { peer, master, has_resumed: false, timeout, unanswered: 0, waiting_since: now }
    }
}

struct Connection {
    link: PeerId,
    slave: usize,
    master: usize,
    /// `None` once the receiver has closed its end.
    requests: Option<VecDeque<Call>>,
    replies: Option<VecDeque<Result<Reply, String>>>,
    is_broken: bool,
}

#[derive(Default)]
pub struct Network {
    connections: Vec<Connection>,
    last_link: u64,
    /// Nothing passes from the first of each pair to the second, for now.
    severed: BTreeSet<(usize, usize)>,
}

impl Network {
    pub fn reaches(&self, one: usize, other: usize) -> bool {
        one != other && self.carries(one, other) && self.carries(other, one)
    }

    pub fn carries(&self, from: usize, to: usize) -> bool {
        !self.severed.contains(&(from, to))
    }

    pub fn sever_one_way(&mut self, from: usize, to: usize) {
        self.severed.insert((from, to));
    }

    pub fn sever(&mut self, one: usize, other: usize) {
        self.severed.extend([(one, other), (other, one)]);
    }

    pub fn heal(&mut self) {
        self.severed.clear();
    }

    pub fn connect(&mut self, slave: usize, master: usize) -> PeerId {
        self.connections.retain(|it| it.requests.is_some() || it.replies.is_some());
        self.last_link += 1;
        let (link, requests, replies) = (PeerId(self.last_link), Some([].into()), Some([].into()));
        self.connections.push(Connection {
            link,
            slave,
            master,
            requests,
            replies,
            is_broken: false,
        });
        link
    }

    fn whole(&mut self, link: PeerId) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|it| it.link == link && !it.is_broken)
    }

    pub fn ask(&mut self, link: &mut Link, call: Call, now: Instant) {
        if link.unanswered == 0 {
            link.waiting_since = now;
        }
        link.unanswered += 1;
        if let Some(requests) = self.whole(link.peer).and_then(|it| it.requests.as_mut()) {
            requests.push_back(call);
        }
    }

    pub fn reply(&mut self, link: PeerId, reply: Result<Reply, String>) {
        if let Some(replies) = self.whole(link).and_then(|it| it.replies.as_mut()) {
            replies.push_back(reply);
        }
    }

    /// The next request on the connection that `pick` chooses, or `None` for its end.
    pub fn next_call(&mut self, master: usize, pick: usize) -> Option<(PeerId, Option<Call>)> {
        let mut ready = Vec::from_iter(self.connections.iter_mut().filter(|it| {
            let has_news = it.requests.as_ref().is_some_and(|all| it.is_broken || !all.is_empty());
            has_news && it.master == master && !self.severed.contains(&(it.slave, master))
        }));
        let connection = ready.swap_remove(pick.checked_rem(ready.len())?);
        let request = connection.requests.as_mut()?.pop_front();
        connection.requests.take_if(|_| request.is_none());
        Some((connection.link, request))
    }

    /// A call fails when its connection breaks, or when the master is silent for too long.
    pub fn next_reply(&mut self, link: &mut Link, now: Instant) -> Option<Result<Reply, String>> {
        let connection = self.connections.iter_mut().find(|it| it.link == link.peer)?;
        let is_severed = self.severed.contains(&(connection.master, connection.slave));
        let reply = match connection.replies.as_mut()?.pop_front_if(|_| !is_severed) {
            Some(reply) => reply,
            None if link.unanswered == 0 => return None,
            None if connection.is_broken && !is_severed => Err("the connection broke".into()),
            None if link.waiting_since + link.timeout <= now => Err("the master is silent".into()),
            None => return None,
        };
        (link.unanswered, link.waiting_since) = (link.unanswered - 1, now);
        Some(reply)
    }

    /// What the slave has sent may still arrive.
    pub fn close(&mut self, link: Link) {
        for it in self.connections.iter_mut().filter(|it| it.link == link.peer) {
            (it.is_broken, it.replies) = (true, None);
        }
    }

    /// What the node has sent may still arrive.
    pub fn hang_up(&mut self, node: usize) {
        for it in &mut self.connections {
            it.is_broken |= it.slave == node || it.master == node;
            it.replies.take_if(|_| it.slave == node);
            it.requests.take_if(|_| it.master == node);
        }
    }

    /// Breaks the node's connections, and loses all that is on them.
    pub fn lose(&mut self, node: usize) {
        for it in self.connections.iter_mut().filter(|it| it.slave == node || it.master == node) {
            it.is_broken = true;
            it.requests.iter_mut().for_each(VecDeque::clear);
            it.replies.iter_mut().for_each(VecDeque::clear);
        }
    }
}
