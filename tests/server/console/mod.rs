//! The console, over HTTP. scripts/check-console drives it with a browser.

mod accounts;
mod guards;
mod outages;
mod pages;
mod previews;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::request::*;
use crate::support::{Launch, PATIENCE, Process, Sandbox, Server, assert_mentions, eventually};

/// One person's browser, without the script.
#[derive(Clone)]
struct Browser {
    console: SocketAddr,
    cookie: String,
}

struct Answer {
    status: u16,
    head: String,
    body: String,
}

/// A console with a process of its own, and a browser for it.
fn console(name_server: SocketAddr, flags: &str) -> (Process, Browser) {
    let mut process = spawn_console(name_server, flags);
    assert!(process.becomes_ready());
    let browser = Browser::of(&process);
    (process, browser)
}

fn spawn_console(name_server: SocketAddr, flags: &str) -> Process {
    let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
    let line = format!("console --namesrv {name_server} {listen} {flags}");
    Process::spawn(&Vec::from_iter(line.split_whitespace()), Sandbox::None)
}

/// A standalone server with the topic `T`, and a browser for its own console.
fn standalone(queues: u32) -> (Server, crate::support::Client, Browser) {
    let (server, client) = Server::with_topic("--console 127.0.0.1:0", queues);
    let browser = Browser::of(&server.process);
    (server, client, browser)
}

impl Browser {
    /// For the link that the process has printed.
    fn of(process: &Process) -> Self {
        let console = between(&process.log(), "the console is at http://", "/")[0].parse().unwrap();
        Self { console, cookie: String::new() }
    }

    /// `headers` are whole lines. HTTP/1.0 keeps a body from coming in chunks.
    fn ask(&self, request: &str, headers: &str, form: &str) -> Answer {
        let (Self { console, cookie }, length) = (self, form.len());
        let host =
            if headers.contains("Host") { "".into() } else { format!("Host: {console}\r\n") };
        let head = format!("{host}{headers}Cookie: {cookie}\r\nContent-Length: {length}\r\n");
        let (mut stream, mut response) = (TcpStream::connect(console).unwrap(), Vec::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "{request} HTTP/1.0\r\n{head}\r\n{form}").unwrap();
        stream.read_to_end(&mut response).unwrap();
        let response = String::from_utf8_lossy(&response);
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    fn get(&self, address: &str) -> Answer {
        self.ask(&format!("GET {address}"), "", "")
    }

    fn post(&self, address: &str, form: &str) -> Answer {
        self.ask(&format!("POST {address}"), &format!("Origin: http://{}\r\n", self.console), form)
    }

    /// Reloads until the page has all these words.
    #[track_caller]
    fn sees(&self, address: &str, words: &[&str]) -> Answer {
        let mut answer = self.get(address);
        eventually(&format!("{address} has {words:?}"), || {
            words.iter().all(|it| answer.text().contains(it)) || {
                answer = self.get(address);
                false
            }
        });
        answer
    }

    /// Makes a change, and returns the page that follows.
    #[track_caller]
    fn change(&self, address: &str, form: &str) -> Answer {
        self.get(self.post(address, form).expect(303, &[]).header("location"))
    }
}

impl Answer {
    #[track_caller]
    fn expect(self, status: u16, words: &[&str]) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        assert_mentions(&self.text(), words);
        self
    }

    #[track_caller]
    fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.head))
    }

    /// Without its tags, and with a space after each cell.
    fn text(&self) -> String {
        let spaced = self.body.replace("</td>", " ");
        spaced.split('<').map(|it| it.split_once('>').map_or(it, |it| it.1)).collect()
    }

    /// Where the link with these words leads.
    fn link(&self, words: &str) -> Option<String> {
        let before = self.body.split_once(&format!("\">{words}</a>"))?.0.rsplit_once('<')?.1;
        Some(before.split_once("href=\"")?.1.replace("&amp;", "&"))
    }

    /// The bodies in a list of messages.
    fn previews(&self) -> Vec<String> {
        between(&self.body, "<code class=\"preview\">", "<")
    }
}

fn between(text: &str, start: &str, end: &str) -> Vec<String> {
    text.split(start).skip(1).map(|it| it.split_once(end).unwrap().0.into()).collect()
}

#[test]
fn a_standalone_server_goes_on_without_a_console_whose_port_is_busy() {
    let launch = Launch::standalone().watched();
    let endpoints = launch.http();
    let server = launch.set("--console", endpoints.0).start();
    server.process.await_line(&["WARN", "there is no console", "--console"]);
    endpoints.await_readiness(200, "");
}
