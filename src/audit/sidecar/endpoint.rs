//! An HTTP endpoint that the sidecar posts to: a sink, or a hook.

use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};

use crate::audit::url::{SinkUrl, UrlError};
use crate::runtime::{http, tls};
use crate::text::files;

/// A longer `Retry-After` is cut to this, so that one answer cannot stop a sink for good.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

pub(super) struct EndpointReply {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: String,
}

pub(super) struct Endpoint {
    /// Without the user and the password, which are in `credentials`.
    url: Uri,
    credentials: Option<HeaderValue>,
    headers_file: Option<String>,
    authority_file: Option<String>,
    /// Made anew after an error, which picks up a new CA.
    agent: Option<ureq::Agent>,
}

impl Endpoint {
    pub(super) fn new(address: &SinkUrl) -> Result<Self, UrlError> {
        let parts = address.url.split_once("://");
        let (scheme, rest) = parts
            .filter(|(scheme, _)| matches!(*scheme, "http" | "https"))
            .ok_or(UrlError::Scheme)?;
        let (user, rest) = rest.split_once('@').unwrap_or(("", rest));
        let url = format!("{scheme}://{rest}");
        let url: Uri = url.parse().map_err(|_| UrlError::Malformed)?;
        url.host().ok_or(UrlError::Malformed)?;
        Ok(Self {
            url,
            credentials: basic_credentials(user),
            headers_file: address.options.get("headers").cloned(),
            authority_file: address.options.get("ca").cloned(),
            agent: None,
        })
    }

    /// Returns `HOST` or `HOST:PORT`, which may be shown, and the path, which may not.
    pub(super) fn location(&self) -> (String, String) {
        let host = self.url.host().unwrap_or_default();
        let host = match self.url.port_u16() {
            Some(port) => format!("{host}:{port}"),
            None => host.into(),
        };
        (host, self.url.path().into())
    }

    /// Changes the path, and keeps the query.
    pub(super) fn set_path(&mut self, path: &str) -> Result<(), UrlError> {
        let query = self
            .url
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let builder = ureq::http::uri::Builder::from(self.url.clone());
        self.url = builder
            .path_and_query(format!("{path}{query}"))
            .build()
            .map_err(|_| UrlError::Malformed)?;
        Ok(())
    }

    /// The file is read for every batch, so that a rotated token needs no restart.
    fn headers(&self, content_type: &'static str) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.extend(self.credentials.clone().map(|it| (AUTHORIZATION, it)));
        let Some(path) = &self.headers_file else {
            return Ok(headers);
        };
        let text = files::read_text(path, 1).with_context(|| path.clone())?;
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (name, value) = parse_header(line)
                .with_context(|| format!("{path}: line {number} is not `Name: value`"))?;
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn new_agent(&self) -> anyhow::Result<ureq::Agent> {
        let authority = self
            .authority_file
            .as_ref()
            .map(|path| tls::files::read(path.as_ref()))
            .transpose()?;
        http::client(authority.as_deref()).context("ca")
    }

    /// No error holds any part of the URL or of the reply.
    pub(super) fn post(
        &mut self,
        content_type: &'static str,
        body: &[u8],
    ) -> anyhow::Result<EndpointReply> {
        let agent = match self.agent.take() {
            Some(agent) => agent,
            None => self.new_agent()?,
        };
        let mut request = Request::post(&self.url).body(body)?;
        *request.headers_mut() = self.headers(content_type)?;
        let request = agent
            .configure_request(request)
            .http_status_as_error(false)
            .build();
        let mut reply = agent.run(request).map_err(|error| match error {
            ureq::Error::Io(_)
            | ureq::Error::Rustls(_)
            | ureq::Error::Timeout(_)
            | ureq::Error::HostNotFound => {
                anyhow::anyhow!("{error}")
            }
            // The text of the other errors can quote the URL or the reply.
            _ => anyhow::anyhow!("the HTTP exchange failed"),
        })?;
        // A reply that was cut off may have been about to say that records were rejected.
        let body = reply
            .body_mut()
            .read_to_vec()
            .ok()
            .context("its answer could not be read")?;
        self.agent = Some(agent);
        let pause = reply.headers().get(RETRY_AFTER);
        Ok(EndpointReply {
            status: reply.status().as_u16(),
            retry_after: pause
                .and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now())),
            body: String::from_utf8_lossy(&body).into(),
        })
    }
}

/// The header holds either seconds or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let pause = if let Ok(seconds) = text.parse() {
        Duration::from_secs(seconds)
    } else {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let until = parser.parse_timestamp(text).ok()?;
        until.duration_since(now).try_into().unwrap_or_default()
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

/// ureq would send `USER:PASSWORD` as it stands in the URL, without percent-decoding it.
fn basic_credentials(user: &str) -> Option<HeaderValue> {
    if user.is_empty() {
        return None;
    }
    let mut decoded: Vec<u8> = percent_decode_str(user).collect();
    if !user.contains(':') {
        decoded.push(b':');
    }
    HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(decoded))).ok()
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let name = HeaderName::try_from(name.trim()).ok()?;
    let value = HeaderValue::try_from(value.trim()).ok()?;
    Some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_takes_seconds_or_a_date_and_is_bounded() {
        let now = "2027-01-05T09:30:00Z".parse().unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("86400", Some(300)),
            ("Tue, 05 Jan 2027 09:30:20 GMT", Some(20)),
            ("Tue, 05 Jan 2027 09:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(retry_after(text, now), expected, "{text}");
        }
    }
}
