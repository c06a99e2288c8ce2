//! The certificate authority of one sandbox. It can vouch for the intercepted hosts alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    /// In DER.
    pub certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Authority {
    /// `names` are addresses, and host names, which also stand for those beneath them.
    pub fn new(names: &[String]) -> Result<Self> {
        let subtree = |name: &String| match name.parse::<IpAddr>() {
            Ok(address) => range(address, if address.is_ipv4() { 32 } else { 128 }),
            Err(_) => GeneralSubtree::DnsName(name.clone()),
        };
        // A kind of name that is not mentioned would be free.
        let nothing = [
            GeneralSubtree::DnsName("invalid".into()),
            range(Ipv4Addr::UNSPECIFIED.into(), 32),
            range(Ipv6Addr::UNSPECIFIED.into(), 128),
        ];
        let permitted_subtrees = names.iter().map(subtree).chain(nothing).collect();
        let (mut params, key) = (issuer(), KeyPair::generate()?);
        params.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        Ok(Self { certificate: params.self_signed(&key)?.der().to_vec(), key: key.serialize_der() })
    }

    pub(crate) fn certify(
        &self,
        names: &[String],
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "intercepted by mcpbox");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::new(issuer(), KeyPair::try_from(&self.key[..])?);
        let certificate = params.signed_by(&key, &issuer)?.der().clone();
        Ok((certificate, PrivatePkcs8KeyDer::from(key.serialize_der()).into()))
    }
}

fn issuer() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "mcpbox, for one run");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn range(address: IpAddr, prefix: u8) -> GeneralSubtree {
    GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix))
}
