//! The floor's answers: to sends, and to the few other requests that `ringmq bench` makes.

use std::io;
use std::net::SocketAddr;

use memchr::memmem::FinderRev;
use ringmq::message::record::be_u32;
use ringmq::protocol::{Decoder, FrameWriter, Refusal, RequestCode, Status};
use serde_json::json;

use crate::log::Log;

const SEND_START: &[u8] = br#"{"code":310,"#;
const OPAQUE: &[u8] = br#""opaque":"#;
const REPLY_START: &[u8] = br#"{"code":0,"flag":1,"language":"JAVA","opaque":"#;
/// Constant fields that are as long as a broker's, so that the client has as much to read.
const REPLY_END: &[u8] = concat!(
    r#","version":513,"extFields":{"MSG_REGION":"DefaultRegion","TRACE_ON":"true","#,
    r#""msgId":"00000000000000000000000000000000","queueId":"0","queueOffset":"000000","#,
    r#""transactionId":"00000000000000000000000000000000"}}"#
)
.as_bytes();

pub struct Requests {
    address: SocketAddr,
    opaque: FinderRev<'static>,
    sends: u64,
}

impl Requests {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, opaque: FinderRev::new(OPAQUE), sends: 0 }
    }

    /// The reply goes to `out`, which must not be sent before `log` is written.
    pub fn serve(&mut self, frame: &[u8], log: &mut Log, out: &mut Vec<u8>) -> io::Result<()> {
        let Some(opaque) = self.opaque_of_send(frame) else { return self.serve_other(frame, out) };
        log.append(frame);
        self.sends += 1;
        let header_bytes = (REPLY_START.len() + opaque.len() + REPLY_END.len()) as u32;
        let lengths = [header_bytes + 4, header_bytes].map(u32::to_be_bytes);
        for part in [lengths.as_flattened(), REPLY_START, opaque, REPLY_END] {
            out.extend_from_slice(part);
        }
        Ok(())
    }

    /// The digits that pair a send with its reply, which are all that the floor reads of it.
    fn opaque_of_send<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let header = frame.get(8..8 + be_u32(frame, 4) as usize)?.strip_prefix(SEND_START)?;
        let rest = &header[self.opaque.rfind(header)? + OPAQUE.len()..];
        Some(&rest[..rest.iter().position(|byte| *byte == b',')?])
    }

    /// The floor is its own name server. It has no topics, and counts every send in queue 0.
    #[cold]
    fn serve_other(&self, frame: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mut decoder = Decoder::default();
        let request = decoder.decode(frame).map_err(io::Error::other)?;
        let success = request.head.reply(Status::SUCCESS);
        match request.code() {
            RequestCode::CLUSTER_INFO => {
                let addresses = json!({ "0": self.address });
                let broker =
                    json!({ "cluster": "floor", "brokerName": "floor", "brokerAddrs": addresses });
                let body =
                    json!({ "brokerAddrTable": { "floor": broker }, "clusterAddrTable": {} });
                FrameWriter::new(out, success).finish(body.to_string().as_bytes());
            }
            RequestCode::MAX_OFFSET => {
                let offset = if request.int("queueId") == Ok(0) { self.sends } else { 0 };
                FrameWriter::new(out, success).int("offset", offset).finish(&[]);
            }
            RequestCode::PUT_TOPIC | RequestCode::DELETE_TOPIC | RequestCode::DELETE_ROUTE => {
                FrameWriter::new(out, success).finish(&[]);
            }
            code => Refusal::unsupported(code).write(request.head, out),
        }
        Ok(())
    }
}
