//! How a task's connections end, against servers on this host's loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use droveway_tests::{PATIENCE, Place};
use serde_json::{Value, json};

/// Runs Python that has a connected `server`. Returns its node, and what `serve` has made of the connection.
fn exchange<T: Send + 'static>(code: &str, serve: fn(TcpStream) -> T) -> (Value, T) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let served = std::thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        serve(client)
    });
    let code =
        format!("import socket, time\nserver = socket.create_connection(('host.droveway.internal', {port}))\n{code}");
    let node = json!({
        "image": "python", "run": ["python3", "-c", code], "capture": "text", "timeout": "15s",
        "network": {"allow": ["host.droveway.internal"]},
    });
    let mut run = Place::new().run(&json!({"nodes": {"a": node}}).to_string(), &["--allow-net", "127.0.0.1/32"]).json();
    // If the task has never connected, this lets the server end.
    let _ = TcpStream::connect(("127.0.0.1", port));
    (run["nodes"]["a"].take(), served.join().unwrap())
}

#[test]
fn all_that_a_task_has_sent_arrives_though_it_ends_at_once() {
    let read_slowly = |mut client: TcpStream| {
        let mut total = 0;
        while let count @ 1.. = client.read(&mut [0; 1 << 16]).unwrap() {
            total += count;
            std::thread::sleep(Duration::from_millis(5));
        }
        total
    };
    let (node, received) = exchange("server.sendall(bytes(20_000_000))", read_slowly);
    assert_eq!((&node["status"], received), (&json!("succeeded"), 20_000_000), "{node}");
}

#[test]
fn the_answer_of_a_server_that_hangs_up_on_an_upload_arrives() {
    let refuse = |mut client: TcpStream| {
        client.read_exact(&mut [0; 1000]).unwrap();
        client.write_all(b"too large").unwrap();
    };
    let code =
        "try:\n    server.sendall(bytes(200_000_000))\nexcept ConnectionError:\n    print(server.recv(99).decode())";
    let (node, ()) = exchange(code, refuse);
    assert_eq!(node["output"], "too large", "{node}");
}

#[test]
fn a_reset_reaches_the_other_side_as_a_reset() {
    let reset = |mut client: TcpStream| {
        client.read_exact(&mut [0]).unwrap();
        rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
    };
    let (node, ()) = exchange(
        "server.send(b'x')\ntry:\n    server.recv(1)\nexcept ConnectionResetError:\n    print('reset')",
        reset,
    );
    assert_eq!(node["output"], "reset", "{node}");

    let read_to_the_end = |mut client: TcpStream| client.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    let code = "import struct\nserver.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))\nserver.send(b'half')";
    let (_, read) = exchange(code, read_to_the_end);
    assert_eq!(read, Err(ErrorKind::ConnectionReset));
}
