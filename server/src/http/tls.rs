//! The server's certificate, which is read again when its files change, as they do at each renewal.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use paperclip_runtime::TlsFiles;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::Error;

type Stamps = [Option<SystemTime>; 2];

#[derive(Debug)]
struct Certificate {
    files: TlsFiles,
    current: Mutex<(Stamps, Arc<CertifiedKey>)>,
}

pub(super) fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, Error> {
    let certificate =
        Certificate { current: Mutex::new((stamps(files), load(files)?)), files: files.clone() };
    let builder = ServerConfig::builder_with_provider(Arc::new(default_provider()));
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|why| Error::Settings(why.to_string()))?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(certificate));
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

impl ResolvesServerCert for Certificate {
    /// Halfway through a renewal the two files do not match, and the last good pair stays.
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (now, mut current) = (stamps(&self.files), self.current.lock());
        if now != current.0
            && let Ok(renewed) = load(&self.files)
        {
            *current = (now, renewed);
        }
        Some(Arc::clone(&current.1))
    }
}

fn stamps(files: &TlsFiles) -> Stamps {
    [&files.certificate, &files.key].map(|file| file.metadata().and_then(|it| it.modified()).ok())
}

fn load(TlsFiles { certificate, key }: &TlsFiles) -> Result<Arc<CertifiedKey>, Error> {
    let unusable = |setting: &str, file: &Path, why: &dyn std::fmt::Display| {
        Error::Settings(format!("cannot use {} as `serve.tls.{setting}`, in PEM form: {why}", file.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|why| unusable("certificate", certificate, &why))?;
    if chain.is_empty() {
        return Err(unusable("certificate", certificate, &"there is no certificate in it"));
    }
    let private = PrivateKeyDer::from_pem_file(key).map_err(|why| unusable("key", key, &why))?;
    let certified = CertifiedKey::from_der(chain, private, &default_provider());
    Ok(Arc::new(certified.map_err(|why| unusable("key", key, &why))?))
}
