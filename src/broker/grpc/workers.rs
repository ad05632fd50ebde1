//! Tasks that serve one call after another, for the methods that are called for every message.
//! A task is large and specially aligned, so allocating one takes the allocator's slowest path.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use tokio::task::spawn_local;

/// So many idle tasks take about 2 MiB.
const MAX_IDLE: usize = 1024;

/// Where an idle task finds its next job.
type Mailbox<J> = Rc<Cell<Option<J>>>;

pub struct Workers<J> {
    idle: RefCell<Vec<(Mailbox<J>, Waker)>>,
}

impl<J: 'static> Workers<J> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { idle: RefCell::default() })
    }

    /// Jobs begin in the order of these calls, which must all bring the same `serve`.
    pub fn start(self: &Rc<Self>, mut job: J, serve: impl AsyncFn(J) + 'static) {
        if let Some((mailbox, waker)) = self.idle.borrow_mut().pop() {
            mailbox.set(Some(job));
            return waker.wake();
        }
        let (workers, mailbox) = (self.clone(), Mailbox::default());
        spawn_local(async move {
            loop {
                serve(job).await;
                if workers.idle.borrow().len() == MAX_IDLE {
                    return;
                }
                job = workers.next_job(&mailbox).await;
            }
        });
    }

    async fn next_job(&self, mailbox: &Mailbox<J>) -> J {
        let mut unlisted = Some(mailbox.clone());
        poll_fn(|context| {
            let listing = unlisted.take().map(|mailbox| (mailbox, context.waker().clone()));
            self.idle.borrow_mut().extend(listing);
            mailbox.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
