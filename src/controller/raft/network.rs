//! Raft's calls between controllers, each as one Remoting request.

use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::machine::with_meta;
use super::stored::{Place, SnapshotFile, Vote};
use super::{Raft, Types};
use crate::client::connection::Connection;
use crate::client::request::Request;
use crate::protocol::RequestCode;
use crate::protocol::dialer::Dialer;

const CALL_LIMIT: Duration = Duration::from_secs(3);
/// A controller that returns must hear from its leader before it calls an election.
const REDIAL_AFTER: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rpc {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotFile),
}

/// The answer to [`Rpc::Append`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Appended {
    UpTo(Option<Place>),
    Conflict(Place),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::UpTo(last.map(Into::into)),
            Err(AppendError::Conflict { log_id, .. }) => Self::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote((&vote).into()),
        }
    }
}

pub async fn serve(raft: &Raft, rpc: Rpc) -> Result<Value, String> {
    fn answer(outcome: Result<impl Serialize, impl ToString>) -> Result<Value, String> {
        outcome.map(|it| json!(it)).map_err(|error| error.to_string())
    }
    match rpc {
        Rpc::Append(request) => answer(raft.append_entries(request).await.map(Appended::from)),
        Rpc::PreVote(request) => answer(raft.pre_vote(request).await),
        Rpc::Vote(request) => answer(raft.vote(request).await),
        Rpc::Snapshot(vote, file) => {
            answer(raft.install_full_snapshot(vote, with_meta(file)).await)
        }
    }
}

pub struct Peers(pub Dialer);

pub struct Peer {
    /// A wiped controller has the address of an old one, and must not answer for it.
    id: u64,
    address: String,
    dialer: Dialer,
    connection: Option<Connection>,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Peer {
        Peer { id, address: node.addr.clone(), dialer: self.0.clone(), connection: None }
    }
}

impl Peer {
    async fn call<T: DeserializeOwned>(&mut self, rpc: Rpc) -> Result<T, Unreachable<Types>> {
        let open = || Connection::open(&self.address, CALL_LIMIT, &self.dialer, None);
        let request = Request::new(RequestCode::RAFT).field("to", self.id).json(&json!(rpc));
        let reply = self.connection.get_or_insert_with(open).call(request).await;
        reply.and_then(|reply| reply.ok()?.json()).map_err(|error| {
            self.connection = None;
            Unreachable::new(&error)
        })
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = SnapshotFile;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(match self.call(Rpc::Append(request)).await? {
            Appended::UpTo(last) => Ok(last.map(Into::into)),
            Appended::Conflict(at) => Err(AppendError::Conflict { log_id: at.into(), hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::PreVote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotFile>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            answer = self.call(Rpc::Snapshot(vote, snapshot.snapshot)) => Ok(answer?),
            closed = cancel => Err(closed.into()),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(REDIAL_AFTER)))
    }
}
