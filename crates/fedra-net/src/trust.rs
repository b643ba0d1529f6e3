//! Whom a site believes: only a server certificate from its federation's authority, under any host name.

use std::sync::Arc;

use fedra_privacy::{PublicKey, SigningKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// A site's key and its certificate, in DER.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub key: &'a SigningKey,
    pub certificate: &'a [u8],
}

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// The key that a certificate is for.
pub fn key_of(certificate: &CertificateDer) -> Option<PublicKey> {
    PublicKey::from_spki(&ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info())
}

pub fn client_config(authority: PublicKey, credentials: Option<Credentials>) -> Result<ClientConfig, Error> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { authority, provider }));
    let Some(Credentials { key, certificate }) = credentials else {
        return Ok(builder.with_no_client_auth());
    };
    builder.with_client_auth_cert(
        vec![certificate.to_vec().into()],
        PrivatePkcs8KeyDer::from(key.to_pkcs8()).into(),
    )
}

#[derive(Debug)]
struct Pinned {
    authority: PublicKey,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let root = chain.iter().find(|certificate| key_of(certificate) == Some(self.authority));
        let mut roots = RootCertStore::empty();
        roots.add(root.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        // This demands the server purpose, which sites' certificates lack, so no site can pose as the coordinator.
        let algorithms = self.provider.signature_verification_algorithms.all;
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &server.try_into()?,
            &roots,
            &[],
            now,
            algorithms,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    /// All of them, so that an intercepting proxy gets far enough to be recognised as one.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
