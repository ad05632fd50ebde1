//! Reads all of an object, and checks it against what the log says of it.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::objects::Objects;
use crate::bucket::Fault;
use crate::store::format::archive::Object;

const AT_ONCE: usize = 8;
const BLOCKS_PER_LOT: usize = 32;

impl Objects {
    pub async fn verify(&self, object: &Object) -> Result<(), Fault> {
        let footer = self.footer(object).await?;
        let pages = footer.pages.iter().map(|it| self.fetch(object, it.piece, |_| Some(())));
        stream::iter(pages).buffered(AT_ONCE).try_for_each(async |_| Ok(())).await?;
        let queues = (0..object.queues).map(|queue| self.verify_queue(object, queue));
        let counts: Vec<u64> = stream::iter(queues).buffered(AT_ONCE).try_collect().await?;
        match counts.into_iter().sum::<u64>() {
            all if all == object.messages => Ok(()),
            all => {
                Err(self
                    .corrupt(object, format_args!("it has {all} of {} messages", object.messages)))
            }
        }
    }

    async fn verify_queue(&self, object: &Object, queue: u32) -> Result<u64, Fault> {
        let (table, mut messages) = (self.table(object, self.slot(object, queue).await?).await?, 0);
        for lot in table.chunks(BLOCKS_PER_LOT) {
            self.request_blocks(object, lot);
            for entry in lot {
                messages += self.block_of(object, entry).await?.messages.len() as u64;
            }
        }
        Ok(messages)
    }
}
