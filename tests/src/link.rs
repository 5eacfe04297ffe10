//! A relay on loopback that adds delay, and can be cut or go silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
struct Shared {
    is_cut: AtomicBool,
    is_closed: AtomicBool,
    /// Toward the node, and back from it.
    is_held: [AtomicBool; 2],
    connections: AtomicUsize,
    relayed: AtomicUsize,
    /// How much may be relayed before it goes silent; 0 for no end.
    allowance: AtomicUsize,
    /// Pairs of the client's end and the node's.
    sockets: Mutex<Vec<[TcpStream; 2]>>,
}

pub struct Link {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Link {
    pub fn to(port: u16, round_trip: Duration) -> Self {
        Self::from_port(0, port, round_trip)
    }

    /// Listens on `listen_port`, or on any free port if `listen_port` is 0.
    pub(crate) fn from_port(listen_port: u16, port: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", listen_port)).unwrap();
        let link = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = link.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst)) {
                shared.connections.fetch_add(1, SeqCst);
                let mut sockets = shared.sockets.lock().unwrap();
                if !shared.is_cut.load(SeqCst)
                    && let Ok(node) = TcpStream::connect(("127.0.0.1", port))
                {
                    relay(&client, &node, round_trip / 2, shared.clone(), 0);
                    relay(&node, &client, round_trip / 2, shared.clone(), 1);
                    sockets.push([client, node]);
                }
            }
        });
        link
    }

    /// No relay at all, for timing: one would slow most the tool that takes the most round trips.
    pub fn direct(port: u16) -> Self {
        Self { port, shared: Arc::default() }
    }

    /// Closes every connection, loses what was on its way, and turns new connections away.
    pub fn cut(&self) {
        self.shared.is_cut.store(true, SeqCst);
        self.shared
            .sockets
            .lock()
            .unwrap()
            .drain(..)
            .flatten()
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// Holds all bytes back without closing anything.
    pub fn go_silent(&self) {
        self.shared.is_held.iter().for_each(|held| held.store(true, SeqCst));
    }

    /// Lets about this many more bytes through, while `start` begins some work, and returns when it has gone silent.
    pub fn go_silent_after<T>(&self, bytes: usize, start: impl FnOnce() -> T) -> T {
        self.shared.allowance.store(self.relayed() + bytes, SeqCst);
        let started = start();
        crate::until("the link is silent", || self.shared.is_held[0].load(SeqCst));
        started
    }

    /// The bytes so far, in both directions.
    pub fn relayed(&self) -> usize {
        self.shared.relayed.load(SeqCst)
    }

    /// Requests still reach the node, and its replies are held back.
    pub fn hold_replies(&self) {
        self.shared.is_held[1].store(true, SeqCst);
    }

    pub fn restore(&self) {
        self.shared.is_held.iter().chain([&self.shared.is_cut]).for_each(|flag| flag.store(false, SeqCst));
    }

    /// How many connections were attempted.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }
}

fn relay(from: &TcpStream, to: &TcpStream, delay: Duration, shared: Arc<Shared>, direction: usize) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (sender, queue) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if (1..shared.relayed.fetch_add(bytes.len(), SeqCst)).contains(&shared.allowance.load(SeqCst)) {
                shared.allowance.store(0, SeqCst);
                shared.is_held.iter().for_each(|held| held.store(true, SeqCst));
            }
            while shared.is_held[direction].load(SeqCst) {
                thread::sleep(Duration::from_millis(5));
            }
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Write));
    });
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
        self.restore();
        self.shared.is_closed.store(true, SeqCst);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}
