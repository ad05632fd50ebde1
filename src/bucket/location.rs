//! Where an archive is, as `--archive` says it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use rustls::crypto::CryptoProvider;

use super::fault::root_cause;
use crate::protocol::tls;

#[derive(Clone, Debug)]
pub enum Location {
    Directory(PathBuf),
    S3 { bucket: String, prefix: Path },
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let form = "write a directory, or s3://BUCKET/PREFIX";
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            let is_path = !text.trim().is_empty() && !text.to_lowercase().starts_with("s3:");
            return is_path.then(|| Self::Directory(text.into())).ok_or(form);
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if !scheme.eq_ignore_ascii_case("s3") || bucket.is_empty() || !bucket.bytes().all(is_plain)
        {
            return Err(
                "write a directory, or s3://BUCKET/PREFIX with the server in AWS_ENDPOINT_URL",
            );
        }
        Ok(Self::S3 { bucket: bucket.into(), prefix: Path::parse(prefix).map_err(|_| form)? })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } if prefix.is_root() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

impl Location {
    /// Makes a directory that is missing.
    pub fn create(&self) -> io::Result<()> {
        let Self::Directory(path) = self else { return Ok(()) };
        if !path.is_dir() {
            std::fs::create_dir_all(path).map_err(|error| self.unusable(error))?;
            rustix::fs::syncfs(std::fs::File::open(path)?)?;
        }
        Ok(())
    }

    pub(super) fn connect(&self) -> io::Result<Box<dyn ObjectStore>> {
        let (bucket, prefix) = match self {
            Self::Directory(path) => {
                let files = LocalFileSystem::new_with_prefix(path)
                    .map_err(|it| self.unusable(root_cause(&it)))?;
                return Ok(Box::new(files.with_fsync(true)));
            }
            Self::S3 { bucket, prefix } => (bucket, prefix.clone()),
        };
        // The HTTP client takes the process's default, which may be set already.
        _ = CryptoProvider::clone(&tls::provider()).install_default();
        let builder = AmazonS3Builder::from_env();
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key));
        if endpoint.as_ref().is_some_and(|it| !it.parse::<http::Uri>().is_ok_and(is_http)) {
            return Err(self.unusable("AWS_ENDPOINT_URL must be like https://HOST:PORT"));
        }
        // The archiver and consumers try again by themselves, and say meanwhile what is wrong.
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(3),
            ..Default::default()
        };
        let builder = builder.with_bucket_name(bucket).with_retry(retry);
        // Later than the bucket's own limits, which tell a slow archive from one that is down.
        let builder =
            builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "2m");
        let is_plain = endpoint.is_some_and(|it| it.starts_with("http://"));
        let s3 = builder
            .with_allow_http(is_plain)
            .build()
            .map_err(|it| self.unusable(root_cause(&it)))?;
        Ok(Box::new(PrefixStore::new(s3, prefix)))
    }

    /// The file in which `object_store` gathers an upload to a directory. It offers no way to reach it.
    pub(super) fn staged_file(&self, name: &str, attempt: u32) -> Option<PathBuf> {
        let Self::Directory(root) = self else { return None };
        Some(root.join(format!("{name}#{attempt}")))
    }

    fn unusable(&self, why: impl fmt::Display) -> io::Error {
        io::Error::other(format!("cannot use the archive {self}: {why}"))
    }
}

fn is_http(uri: http::Uri) -> bool {
    matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_a_directory_or_a_bucket_and_never_a_mistyped_url() {
        let table = [("a/b", "a/b"), ("S3://b/", "s3://b"), ("s3://b/p/q/", "s3://b/p/q")];
        for (typed, shown) in table {
            assert_eq!(typed.parse::<Location>().unwrap().to_string(), shown);
        }
        for text in ["", "s3:/b", "s3://", "s3://key:secret@b", "s3://b/../x", "https://h/b"] {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
    }
}
