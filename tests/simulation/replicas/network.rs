//! Slaves' connections. Each keeps its order, and either end may hear late that it has broken.

use std::collections::{BTreeSet, VecDeque};

use ringmq::broker::api::PeerId;
use ringmq::broker::features::replication::{Hello, Progress, Welcome};
use ringmq::store::commit_log::Shipment;
use ringmq::store::replica::{Cursor, Manifest};

pub enum Request {
    Follow(Hello),
    Snapshot,
    Piece(usize, u64),
    Fetch(Cursor),
    Confirm(Progress),
}

pub enum Reply {
    Welcome(Welcome),
    Manifest(Manifest),
    Piece(Vec<u8>),
    Loaded(Shipment, Cursor),
    Confirmed,
    Refused(String),
}

struct Connection {
    link: PeerId,
    slave: usize,
    master: usize,
    /// `None` once the receiver has closed its end.
    requests: Option<VecDeque<Request>>,
    replies: Option<VecDeque<Reply>>,
    is_broken: bool,
}

#[derive(Default)]
pub struct Network {
    connections: Vec<Connection>,
    last_link: u64,
    /// Nothing passes between these parties for now.
    severed: BTreeSet<(usize, usize)>,
}

impl Network {
    pub fn reaches(&self, one: usize, other: usize) -> bool {
        one != other && !self.severed.contains(&(one, other))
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

    pub fn ask(&mut self, link: PeerId, request: Request) {
        if let Some(requests) = self.whole(link).and_then(|it| it.requests.as_mut()) {
            requests.push_back(request);
        }
    }

    pub fn reply(&mut self, link: PeerId, reply: Reply) {
        if let Some(replies) = self.whole(link).and_then(|it| it.replies.as_mut()) {
            replies.push_back(reply);
        }
    }

    /// The next request on the connection that `pick` chooses, or `None` for its end.
    pub fn next_request(
        &mut self,
        master: usize,
        pick: usize,
    ) -> Option<(PeerId, Option<Request>)> {
        let mut ready = Vec::from_iter(self.connections.iter_mut().filter(|it| {
            let has_news = it.requests.as_ref().is_some_and(|all| it.is_broken || !all.is_empty());
            has_news && it.master == master && !self.severed.contains(&(master, it.slave))
        }));
        let connection = ready.swap_remove(pick.checked_rem(ready.len())?);
        let request = connection.requests.as_mut()?.pop_front();
        connection.requests.take_if(|_| request.is_none());
        Some((connection.link, request))
    }

    pub fn next_reply(&mut self, link: PeerId) -> Option<Reply> {
        let connection = self.connections.iter_mut().find(|it| it.link == link)?;
        if self.severed.contains(&(connection.master, connection.slave)) {
            return None;
        }
        let closed = connection.is_broken.then(|| Reply::Refused("the connection broke".into()));
        connection.replies.as_mut()?.pop_front().or(closed)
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
