//! The rows of a site's own query to PostgreSQL, in a transaction that cannot write.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use postgres::config::SslMode;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::Type;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::progress::Progress;
use crate::cell::text::column_key;
use crate::error::{DataError, Result, fault};
use crate::read::header::Request;
use crate::read::raw::{Cell, RawTable, check_size};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Makes the server write values in one way, whatever its own settings.
const SETTINGS: &str =
    "SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC; SET LOCAL extra_float_digits = 3";

pub struct Query<'a> {
    pub connection: &'a str,
    pub text: &'a str,
    /// The authority that must have signed the server's certificate.
    pub certificate: Option<PathBuf>,
}

impl Query<'_> {
    pub fn read(&self, path: &Path, request: &Request) -> Result<RawTable> {
        let mut client = self.connect()?;
        let mut transaction = client.build_transaction().read_only(true).start().map_err(failed)?;
        transaction.batch_execute(SETTINGS).map_err(failed)?;
        // Only a single statement can be prepared.
        let described = transaction.prepare(self.text).map_err(failed)?;
        let names = Vec::from_iter(described.columns().iter().map(|column| column.name().to_owned()));
        let header = names.iter().map(|name| column_key(name)).collect();
        let mut table = RawTable { header, columns: request.select(&names)?, ..RawTable::default() };

        let wanted = || table.columns.values().map(|column| &described.columns()[column.position]);
        let are_typed = Vec::from_iter(
            wanted().map(|column| ![Type::TEXT, Type::VARCHAR, Type::BPCHAR].contains(column.type_())),
        );
        let query = self.text.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        let query =
            format!("SELECT {} FROM ({query}\n) AS site", Vec::from_iter(wanted().map(as_text)).join(", "));
        let (mut rows, mut progress) =
            (transaction.query_raw(&query, [""; 0]).map_err(failed)?, Progress::new(path));
        while let Some(row) = rows.next().map_err(failed)? {
            let line = table.lines.len() as u32 + 1;
            check_size(line.into(), u64::from(line) * are_typed.len() as u64)?;
            for (at, (column, &typed)) in table.columns.values_mut().zip(&are_typed).enumerate() {
                let text: Option<&str> = row.try_get(at).map_err(failed)?;
                column.push(Cell { text: text.unwrap_or(""), typed }, line)?;
            }
            table.lines.push(line);
            progress.note(table.lines.len());
        }
        Ok(table)
    }

    fn connect(&self) -> Result<postgres::Client> {
        // The parser's own error may quote the password.
        let mut config: postgres::Config = self.connection.parse().map_err(|_| {
            DataError::new("`postgres` is not a connection string").with_help(
                "write \"host=ehr dbname=study user=reader\"; `sslmode` may be disable, prefer or require, and `certificate` verifies the server",
            )
        })?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if self.certificate.is_some() {
            config.ssl_mode(SslMode::Require);
        }
        let tls = self.tls().map_err(|cause| fault!("its `certificate` cannot be used: {cause}"))?;
        let client = config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls));
        client.map_err(|cause| fault!("cannot connect to PostgreSQL: {}", explained(&cause)))
    }

    fn tls(&self) -> Result<ClientConfig, Box<dyn Error>> {
        let provider = aws_lc_rs::default_provider();
        let unchecked = Arc::new(AnyServer(provider.signature_verification_algorithms));
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let Some(path) = &self.certificate else {
            return Ok(builder.dangerous().with_custom_certificate_verifier(unchecked).with_no_client_auth());
        };
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_file_iter(path)? {
            roots.add(certificate?)?;
        }
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }
}

/// The column as text that is read as the same column in Parquet would be.
fn as_text(column: &postgres::Column) -> String {
    let name = format!("\"{}\"", column.name().replace('"', "\"\""));
    match *column.type_() {
        Type::INTERVAL => format!("extract(epoch FROM {name})::text"),
        Type::MONEY => format!("{name}::numeric::text"),
        _ => format!("{name}::text"),
    }
}

fn failed(cause: postgres::Error) -> DataError {
    fault!("its query failed: {}", explained(&cause))
}

fn explained(error: &postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| cause.to_string())
}

/// Without a `certificate` the connection is encrypted, and the server is not checked. That is `psql`'s default too.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
