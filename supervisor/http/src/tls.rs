//! TLS towards the server, and towards the API.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

use crate::Authority;

/// A rule for the names beneath a host lets a server ask for any number of them.
const MAX_CERTIFICATES: usize = 256;

pub struct Tls {
    pub to_api: Arc<ClientConfig>,
    authority: Authority,
    provider: Arc<CryptoProvider>,
    to_server: Mutex<HashMap<Vec<String>, Arc<ServerConfig>>>,
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Tls {
    pub fn new(authority: Authority, roots: Vec<Vec<u8>>) -> Result<Self> {
        let provider = provider();
        let mut to_api = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(roots, provider.clone())?))
            .with_no_client_auth();
        to_api.alpn_protocols = vec!["http/1.1".into()];
        Ok(Self { to_api: to_api.into(), authority, provider, to_server: Mutex::default() })
    }

    pub fn to_server(&self, names: &[String]) -> Result<Arc<ServerConfig>> {
        let mut known = self.to_server.lock();
        if let Some(config) = known.get(names) {
            return Ok(config.clone());
        }
        if known.len() == MAX_CERTIFICATES {
            known.clear();
        }
        let (certificate, key) = self.authority.certify(names)?;
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        config.alpn_protocols = vec!["http/1.1".into(), "http/1.0".into()];
        Ok(known.entry(names.into()).or_insert(config.into()).clone())
    }
}

/// The usual checks, and one thing that OpenSSL allows too: a service whose own self-signed
/// certificate is among the roots.
#[derive(Debug)]
pub struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub fn new(roots: Vec<Vec<u8>>, provider: Arc<CryptoProvider>) -> Result<Self> {
        let roots = Vec::from_iter(roots.into_iter().map(CertificateDer::from));
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        // It wants a root even where the host has none. This one signs nothing.
        store.add(Authority::new(&[])?.certificate.into())?;
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build()?;
        Ok(Self { chains, roots })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(own, chain, name, ocsp, now) {
            // That is the error for an authority's certificate, and its dates are checked first.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.roots.iter().any(|root| root == own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
