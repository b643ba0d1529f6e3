//! The federation's certificate authority.

use std::sync::Arc;
use std::time::SystemTime;

use fedra_privacy::{PublicKey, SigningKey};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ED25519,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::trust;

/// Issues certificates. Its key is all there is to store, since sites pin that and not a certificate.
pub struct Authority {
    key: SigningKey,
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

struct Subject(PublicKey);

impl rcgen::PublicKeyData for Subject {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &PKCS_ED25519
    }
}

impl Authority {
    pub fn new(key: SigningKey) -> Authority {
        let pair = KeyPair::from_pkcs8_der_and_sign_algo(&key.to_pkcs8().into(), &PKCS_ED25519);
        let pair = pair.expect("the key is an Ed25519 key");
        let mut params = named("Fedra federation");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&pair).expect("the parameters are valid").into();
        Authority { key, issuer: Issuer::new(params, pair), certificate }
    }

    /// The key, which also signs records.
    pub fn key(&self) -> &SigningKey {
        &self.key
    }

    /// A certificate with which `key` can connect as a site until `expiry`, in DER.
    pub fn certify_site(&self, name: &str, key: PublicKey, expiry: SystemTime) -> Vec<u8> {
        let mut params = named(name);
        params.not_after = expiry.into();
        self.issue(params, key, ExtendedKeyUsagePurpose::ClientAuth).to_vec()
    }

    /// TLS 1.3 under a key that lives only as long as the process. A client may come without a
    /// certificate, because that is how it enrols; the routes refuse it everything else.
    pub(crate) fn server_config(&self) -> Result<ServerConfig, rustls::Error> {
        let key = SigningKey::generate();
        let certificate =
            self.issue(named("Fedra coordinator"), key.public(), ExtendedKeyUsagePurpose::ServerAuth);
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let sites = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), trust::provider());
        ServerConfig::builder_with_provider(trust::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(sites.allow_unauthenticated().build().expect("there is a root"))
            .with_single_cert(
                vec![certificate, self.certificate.clone()],
                PrivatePkcs8KeyDer::from(key.to_pkcs8()).into(),
            )
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        key: PublicKey,
        use_: ExtendedKeyUsagePurpose,
    ) -> CertificateDer<'static> {
        params.extended_key_usages = vec![use_];
        params.signed_by(&Subject(key), &self.issuer).expect("the parameters are valid").into()
    }
}

/// By default a certificate is valid from 1975 to 4096, so a wrong clock at a site does no harm.
fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
