//! The proxy ends each TLS connection itself, so that a request can be judged whole and given its secret.
//!
//! Its authority is trusted by one program, and its key never leaves this process.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

type Issuer = CertifiedIssuer<'static, KeyPair>;

pub(in crate::monitor) struct Authority {
    /// It is empty until the issuer is made.
    file: PathBuf,
    /// Made when it is first needed, since the first key of a process takes tens of milliseconds.
    issuer: OnceLock<Option<Issuer>>,
}

impl Authority {
    pub(super) fn new(file: PathBuf) -> io::Result<Self> {
        std::fs::write(&file, "").map(|()| Self { file, issuer: OnceLock::new() })
    }

    /// Has the certificate in its file.
    pub(in crate::monitor) fn issuer(&self) -> Option<&Issuer> {
        let make = || {
            let mut own = CertificateParams::default();
            own.distinguished_name.push(DnType::CommonName, "Paperclip's proxy");
            own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().ok()?).ok()?;
            // The program may have put a link in the file's place.
            let mut file =
                File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(&self.file).ok()?;
            let text = pem::encode(&pem::Pem::new("CERTIFICATE", issuer.der().to_vec()));
            file.write_all(text.as_bytes()).ok().map(|()| issuer)
        };
        self.issuer.get_or_init(make).as_ref()
    }

    pub(super) fn server_for(
        &self,
        host: &str,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let (mut leaf, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&key, self.issuer().ok_or("there is no authority")?)?.der().clone()];
        let server =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let server = server.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(server.with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?))
    }
}
