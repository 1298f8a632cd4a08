//! An HTTP server on loopback that gives set answers, and keeps what it was asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

pub struct Request {
    pub at: Instant,
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: String,
}

/// Each answer is a status and any headers. Returns the server's URL.
pub fn listen(answers: &'static [&'static str]) -> (String, Receiver<Request>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for (answer, connection) in answers.iter().zip(listener.incoming()) {
            let mut connection = BufReader::new(connection.unwrap());
            let lines = connection.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let body = std::io::read_to_string(connection.by_ref().take(length.unwrap_or(0))).unwrap();
            sender.send(Request { at: Instant::now(), head, body }).unwrap();
            write!(connection.get_mut(), "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .unwrap();
        }
    });
    (url, requests)
}
