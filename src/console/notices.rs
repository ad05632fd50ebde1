//! What a change has done, for the page that follows it.
//!
//! The page's address has only a token, so no link can put words into the console's mouth.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::protocol::tls;

const KEPT: usize = 64;

#[derive(Default)]
pub struct Notices(Mutex<VecDeque<(String, String)>>);

impl Notices {
    pub fn put(&self, text: String) -> String {
        let (token, mut all) = (random_token(), self.0.lock());
        all.truncate(KEPT - 1);
        all.push_front((token.clone(), text));
        token
    }

    /// Each is shown once.
    pub fn take(&self, token: &str) -> Option<String> {
        let mut all = self.0.lock();
        let at = all.iter().position(|it| it.0 == token)?;
        Some(all.remove(at)?.1)
    }
}

/// 128 bits that nobody can guess.
pub fn random_token() -> String {
    let mut bytes = [0; 16];
    tls::provider().secure_random.fill(&mut bytes).expect("Linux has random numbers");
    hex::encode(bytes)
}
