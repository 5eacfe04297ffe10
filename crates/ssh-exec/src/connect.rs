//! From an address to a channel for `sh`. These steps block, each up to the connect timeout.

use std::io;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::path::PathBuf;

use runward_core::{Error, ErrorCode, Result};
use ssh2::{Channel, MethodType, Session};

use crate::known_hosts::{HostKey, KnownHosts};
use crate::login::log_in;
use crate::settings::Settings;

/// Fixed and trivial, so that every login shell reads it alike. All else travels on stdin.
pub(crate) const EXEC: &str = "exec sh";
/// Sent to a new shell first. A `read` in the account's startup files consumes these empty lines instead of the script.
pub(crate) const STDIN_PADDING: &[u8] = &[b'\n'; 256];
const CIPHERS: &str =
    "chacha20-poly1305@openssh.com,aes128-ctr,aes256-ctr,aes128-gcm@openssh.com,aes256-gcm@openssh.com";

const NO_COMMON_ALGORITHM: ssh2::ErrorCode = ssh2::ErrorCode::Session(-5);

/// The only error of this code here. OpenSSH is tried after it.
pub(crate) fn beyond_libssh2(target: &str, cause: &str) -> Error {
    Error::new(ErrorCode::Unsupported, format!("{target} needs OpenSSH's client: {cause}"), "Install that.")
}

/// A connection whose host key has not been accepted yet.
pub(crate) struct Connection {
    pub socket: TcpStream,
    pub session: Session,
    pub channel: Option<Channel>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // With the socket shut, libssh2 frees everything at once instead of waiting for the other side.
        drop(self.socket.shutdown(Shutdown::Both));
        self.session.set_timeout(100);
        self.session.set_blocking(true);
    }
}

fn dial(settings: &Settings) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in (settings.host.as_str(), settings.port).to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, settings.connect_timeout));
    }
    result.and_then(|socket| socket.set_nodelay(true).map(|()| socket))
}

/// Connects, and gives the host's key unless known_hosts speaks against it.
pub(crate) fn handshake(target: &str, settings: &Settings) -> Result<(Connection, HostKey, Vec<u8>)> {
    let known = KnownHosts::read(settings)?;
    let connect = || -> io::Result<Connection> {
        let mut connection = Connection { socket: dial(settings)?, session: Session::new()?, channel: None };
        let session = &mut connection.session;
        session.set_tcp_stream(connection.socket.try_clone()?);
        session.set_timeout(settings.connect_timeout.as_millis() as u32);
        session.method_pref(MethodType::HostKey, &known.algorithms())?;
        session.method_pref(MethodType::CryptCs, CIPHERS)?;
        session.method_pref(MethodType::CryptSc, CIPHERS)?;
        session.handshake().map_err(|error| {
            let kind = if error.code() == NO_COMMON_ALGORITHM {
                io::ErrorKind::Unsupported
            } else {
                io::ErrorKind::Other
            };
            io::Error::new(kind, format!("no SSH handshake ({})", error.message()))
        })?;
        Ok(connection)
    };
    let connection = connect().map_err(|error| match error.kind() {
        io::ErrorKind::Unsupported => beyond_libssh2(target, "it has no algorithm in common with libssh2"),
        _ => Error::unreachable(target, format!("{}: {error}", settings.place())),
    })?;
    let (key, _) =
        connection.session.host_key().ok_or_else(|| Error::unreachable(target, "it showed no host key"))?;
    let key = key.to_vec();
    Ok((connection, known.judge(&key)?, key))
}

pub(crate) fn open_shell(target: &str, settings: &Settings, agents: &[PathBuf]) -> Result<Connection> {
    let (mut connection, key, _) = handshake(target, settings)?;
    if !key.known {
        let message =
            format!("the host key of {target} ({}) is not in known_hosts: {}", key.host, key.fingerprint);
        return Err(Error::new(
            ErrorCode::HostKeyUnknown,
            message,
            format!("A person checks it with `runward node add {target}`."),
        ));
    }
    settings.check_host_key(target, &key.fingerprint)?;
    log_in(target, &connection.session, settings, agents)?;
    let no_shell =
        |error: ssh2::Error| Error::unreachable(target, format!("it gives no shell ({})", error.message()));
    connection.channel = Some(connection.session.channel_session().map_err(no_shell)?);
    Ok(connection)
}
