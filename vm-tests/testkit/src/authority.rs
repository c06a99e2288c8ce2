//! A certificate authority of a test's own, and HTTPS for a lab's mocks.

use std::path::PathBuf;

use crate::{Exit, Session, User, World};

const NEW_CERTIFICATE: &str =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -config /dev/null";

/// The port on which a mock gets what was sent to port 443 of its address, decrypted.
pub const BEHIND_TLS: u16 = 8080;

pub struct Authority {
    /// Its certificate, which every user may read.
    pub pem: PathBuf,
    pub der: PathBuf,
    /// Apart from the world under test, so that the keys are no part of that.
    world: World,
}

impl Authority {
    pub fn create() -> Self {
        let world = World::new(User::current());
        let authority =
            Self { pem: world.project.join("ca.pem"), der: world.project.join("ca.der"), world };
        authority.openssl(&format!(
            "{NEW_CERTIFICATE} -keyout ca.key -out ca.pem -subj /CN=lab \
             -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign"
        ));
        authority.openssl("x509 -in ca.pem -outform DER -out ca.der");
        authority
    }

    /// Serves HTTPS as `name`, in front of the mock at `address` and [`BEHIND_TLS`], until the
    /// result is dropped.
    #[must_use]
    pub fn front(&self, name: &str, address: &str) -> Session {
        let [key, certificate] = self.certify(name);
        let script = self.world.write("front.mjs", include_str!("../clients/web/tls_front.mjs"));
        let mut node = self.world.command("node");
        node.arg(script).args([key, certificate]).args([address, &BEHIND_TLS.to_string()]);
        let mut front = Session::spawn(node);
        assert_eq!(front.receive_line().trim(), "ready");
        front
    }

    /// The files of a new key, and of its certificate for `name`.
    pub fn certify(&self, name: &str) -> [PathBuf; 2] {
        let (key, certificate) = (format!("{name}.key"), format!("{name}.pem"));
        self.openssl(&format!(
            "{NEW_CERTIFICATE} -keyout {key} -out {certificate} -subj /CN={name} -CA ca.pem \
             -CAkey ca.key -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        ));
        [key, certificate].map(|file| self.world.project.join(file))
    }

    fn openssl(&self, line: &str) {
        Exit::of(self.world.command("openssl").args(line.split_whitespace())).success();
    }
}
