//! Passes the bytes of one connection between a task and a server, and ends each side as the other has ended.

use std::io;
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::dialer::Server;

const COPY_BYTES: usize = 64 << 10;
/// A reset discards what is still on its way to the task, such as the server's reason.
const BEFORE_A_RESET: Duration = Duration::from_millis(200);
/// With this linger, closing a socket resets its connection.
const RESET: Option<Duration> = Some(Duration::ZERO);

/// Until the relay has sent all, dropping `server` resets it: what was cut short must not look whole.
pub fn reset_on_drop(server: &TcpStream) {
    let _ = set_socket_linger(server, RESET);
}

pub async fn relay(mut client: TcpStream, Server { stream: mut server, sending }: Server) {
    reset_on_drop(&server);
    let _ = client.set_nodelay(true);
    let (from_client, mut to_client) = client.split();
    let (from_server, mut to_server) = server.split();
    let upstream = async {
        let _sending = sending;
        let is_whole = copy(from_client, &mut to_server).await?;
        if is_whole {
            let _ = set_socket_linger(to_server.as_ref(), None);
        }
        Ok(is_whole)
    };
    if !matches!(tokio::try_join!(upstream, copy(from_server, &mut to_client)), Ok((true, true))) {
        drop(server);
        tokio::time::sleep(BEFORE_A_RESET).await;
        let _ = set_socket_linger(&client, RESET);
    }
}

/// Returns whether all has been passed on. A failed write is no error, as its side may have sent more that is unread.
async fn copy(mut from: ReadHalf<'_>, to: &mut WriteHalf<'_>) -> io::Result<bool> {
    let mut buffer = Vec::with_capacity(COPY_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        if to.write_all(&buffer).await.is_err() {
            return Ok(false);
        }
        buffer.clear();
    }
    Ok(to.shutdown().await.is_ok())
}
