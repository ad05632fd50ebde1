//! A master's end of its slaves' connections: passes each call to whatever serves it.

use ringmq::broker::api::PeerId;
use ringmq::broker::features::replication::{Call, Input, Reply, Request, Role, SlaveReply};
use ringmq::store::ReadError;
use ringmq::store::commit_log::Shipment;
use ringmq::store::replica::{Fetched, Snapshot};

use super::cluster::{Cluster, World};
use super::node::{Caller, Life};
use crate::verdict::Verdict;

impl Cluster {
    pub fn take_call(&mut self, at: usize) -> Verdict<bool> {
        let (world, node) = (&mut self.world, &mut self.nodes[at]);
        let is_master = node.role() == Role::Master;
        let life = node.life.as_mut().filter(|it| it.is_listening);
        let Some(Life {
            process: Some(process), replica, requests, news, snapshots, caller, ..
        }) = life
        else {
            return Ok(false);
        };
        let pick = world.random.usize(..);
        let Some((peer, call)) = world.network.next_call(at, pick) else { return Ok(false) };
        let (replicator, reader) = (&mut process.replicator, &process.reader);
        match (call, replica.slave_on(peer)) {
            (None, welcomed) => {
                // A greeting that waits for its turn is served, and the closing comes after it.
                let is_greeted = matches!(caller, Some(Caller::Slave(it)) if *it == peer);
                requests.retain(|(_, it)| !matches!(it, Caller::Slave(it) if *it == peer));
                news.extend((welcomed.is_ok() || is_greeted).then_some(Input::SlaveLeft(peer)));
            }
            (Some(Call::Fetch(from)), _) => replicator.fetch(peer, from, peer, world.now),
            (Some(Call::Confirm(mut progress)), _) => {
                world.falsify_progress(
                    &mut progress,
                    process.run_start,
                    process.extent.written.offset,
                );
                replicator.confirm(peer, &progress, peer, world.now)
            }
            (Some(Call::Greet(hello)), _) => {
                requests.push_back((Request::Greet(peer, hello.into()), Caller::Slave(peer)));
            }
            (Some(Call::SendOffsets(mut offsets)), welcomed) => {
                match welcomed {
                    Ok(id) if offsets.is_empty() => news.push_back(Input::SlaveReported(id)),
                    Ok(_) if is_master => world.model.take_offsets(&offsets),
                    _ => offsets.clear(),
                }
                world.network.reply(peer, Ok(Reply::OffsetsTaken(offsets)));
            }
            (Some(_), Err(error)) => world.network.reply(peer, Err(error.to_string())),
            (Some(Call::Snapshot), Ok(_)) => {
                let manifest = Snapshot::gather(reader).map(|snapshot| {
                    Reply::Manifest(snapshots.entry(peer).or_insert(snapshot).manifest.clone())
                });
                reply(world, peer, manifest)?;
            }
            (Some(Call::Piece { part, position }), Ok(_)) => {
                let piece = snapshots[&peer].read(reader, part, position);
                reply(world, peer, piece.map(|it| Reply::Piece(it.into())))?;
            }
        }
        Ok(true)
    }

    pub fn send_reply(&mut self, at: usize) -> Verdict<bool> {
        let Some(process) = self.nodes[at].process() else { return Ok(false) };
        let Some((peer, served)) = process.served.pop_front() else { return Ok(false) };
        let usual_bytes = process.config.segment_bytes;
        let fetched = |it: Fetched, size: Option<u64>| {
            let next_segment_bytes = it.next_segment_bytes.or(size).unwrap_or(usual_bytes);
            Reply::Fetched(Shipment { frames: it.bytes.into(), next_segment_bytes }, it.next)
        };
        let answer = match served {
            SlaveReply::Fetched(frames) => Ok(fetched(frames, None)),
            SlaveReply::Cold(from, end, size) => {
                process.reader.fetch(from, end).map(|it| fetched(it, size))
            }
            SlaveReply::Confirmed(confirmation) => Ok(Reply::Confirmed(confirmation)),
            SlaveReply::Refused(why) => {
                self.world.network.reply(peer, Err(why));
                return Ok(true);
            }
        };
        reply(&mut self.world, peer, answer).map(|()| true)
    }
}

/// Only expiry may keep a master from reading what a slave asks for.
fn reply(world: &mut World, peer: PeerId, reply: Result<Reply, ReadError>) -> Verdict {
    let reply = match reply {
        Err(ReadError::Expired) => Err("it has expired".into()),
        reply => Ok(reply?),
    };
    world.network.reply(peer, reply);
    Ok(())
}
