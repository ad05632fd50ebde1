//! A server's endpoints, as a probe or a scraper sees them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{PATIENCE, eventually};

#[derive(Clone, Copy)]
pub struct Http(pub SocketAddr);

impl Http {
    /// The status and the body, unless the server is away.
    pub fn exchange(self, request: &[u8]) -> Option<(u16, String)> {
        let (mut stream, mut response) = (TcpStream::connect(self.0).ok()?, String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request).ok()?;
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    }

    pub fn get(self, path: &str) -> Option<(u16, String)> {
        self.exchange(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
    }

    /// Waits until `/readyz` has this status and these words.
    #[track_caller]
    pub fn await_readiness(self, status: u16, words: &str) {
        eventually(&format!("/readyz says {words}"), || {
            self.get("/readyz").is_some_and(|it| it.0 == status && it.1.contains(words))
        });
    }

    pub fn scrape(self) -> Scrape {
        let (status, page) = self.get("/metrics").unwrap();
        assert_eq!(status, 200);
        Scrape(page)
    }
}

pub struct Scrape(pub String);

impl Scrape {
    /// The values of the series of this name whose labels hold the text.
    pub fn all(&self, name: &str, labels: &str) -> Vec<f64> {
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let wanted =
            |series: &str| series.split('{').next() == Some(name) && series.contains(labels);
        samples.filter(|it| wanted(it.0)).map(|it| it.1.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str, labels: &str) -> f64 {
        let all = self.all(name, labels);
        assert_eq!(all.len(), 1, "series of {name} with {labels}");
        all[0]
    }
}
