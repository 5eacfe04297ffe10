//! A server of `tests/python` on a loopback address that is not a sandbox's own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::{Lab, source, stdout_of};

pub struct Upstream {
    /// `127.0.0.2:PORT`.
    pub address: String,
    pub url: String,
    server: Child,
}

impl Upstream {
    /// It serves the lab's directory `served`, and logs each request's path and headers to `requests` there.
    pub fn plain(lab: &Lab) -> Self {
        Self::start(lab, "upstream", "http")
    }

    /// Its certificate is `served/certificate.pem`.
    pub fn tls(lab: &Lab) -> Self {
        Self::start(lab, "upstream", "https")
    }

    /// Like [`Upstream::tls`], at the host name `localhost`. A sandbox reaches it once `no_proxy` is cleared.
    pub fn tls_with_host_name(lab: &Lab) -> Self {
        let mut upstream = Self::start_at(lab, "upstream", "https", "127.0.0.1");
        upstream.address = upstream.address.replace("127.0.0.1", "localhost");
        upstream.url = format!("https://{}", upstream.address);
        upstream
    }

    /// A scripted model, whose scripts are in `served`.
    pub(crate) fn model(lab: &Lab) -> Self {
        Self::start(lab, "model", "http")
    }

    /// Stands in for Render and Vercel, and for the app that is live at them.
    pub fn providers(lab: &Lab) -> Self {
        Self::start(lab, "providers", "http")
    }

    fn start(lab: &Lab, program: &str, scheme: &str) -> Self {
        Self::start_at(lab, program, scheme, "127.0.0.2")
    }

    fn start_at(lab: &Lab, program: &str, scheme: &str, ip_address: &str) -> Self {
        std::fs::create_dir_all(lab.path("served")).unwrap();
        if scheme == "https" {
            let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=upstream \
                           -addext subjectAltName=IP:127.0.0.2,DNS:localhost -keyout key -out certificate.pem";
            stdout_of(
                std::process::Command::new("openssl")
                    .args(request.split(' '))
                    .current_dir(lab.path("served")),
            );
        }
        let mut python = std::process::Command::new("python3");
        python
            .arg(source(&format!("tests/python/{program}.py")))
            .args([scheme, ip_address])
            .current_dir(lab.path("served"))
            .env("HOME", lab.path(""));
        let (mut server, mut port) =
            (python.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), String::new());
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut port).unwrap();
        let address = format!("{ip_address}:{}", port.trim());
        Self { url: format!("{scheme}://{address}"), address, server }
    }

    pub fn requests(&self, lab: &Lab) -> String {
        std::fs::read_to_string(lab.path("served/requests")).unwrap_or_default()
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        drop(self.server.kill().and_then(|()| self.server.wait()));
    }
}
