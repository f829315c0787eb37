//! The proxy ends each TLS connection itself, so that a request can be judged whole and given its secret.
//!
//! Its authority is trusted by one program, and its key never leaves this process.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Result<Self, rcgen::Error> {
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, "Paperclip's proxy");
        (own.is_ca, own.key_usages) =
            (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
        CertifiedIssuer::self_signed(own, KeyPair::generate()?).map(Self)
    }

    pub(super) fn pem(&self) -> String {
        pem::encode(&pem::Pem::new("CERTIFICATE", self.0.der().to_vec()))
    }

    pub(super) fn server_for(
        &self,
        host: &str,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let (mut leaf, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&key, &self.0)?.der().clone()];
        let server =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let server = server.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(server.with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?))
    }
}
