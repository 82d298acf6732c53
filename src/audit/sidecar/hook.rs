//! A webhook of a chat service, or of anything else, that is told about some records.

use std::time::Duration;

use super::endpoint::Endpoint;
use super::formats::is_a_page;
use super::notice::text::ChatFormat;
use super::notice::{self, Event, Interest, NoticeDigest};
use crate::audit::url::{self, SinkUrl, UrlError};

pub(crate) struct Hook {
    /// The URL's `name` option. The URL itself is the credential, and is never shown.
    pub name: Option<String>,
    pub interest: Interest,
    format: ChatFormat,
    endpoint: Endpoint,
}

pub(crate) struct Undelivered {
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl Hook {
    pub(crate) fn parse(argument: &str) -> Result<Self, UrlError> {
        let address = SinkUrl::parse(
            &url::expand(argument)?,
            "format, on, namespaces, name, headers, ca",
        )?;
        let mut events = address.words(
            "on",
            "denied, warned, unlock, request, paused-too-long, blind, policy, drift, drift-too-long",
        )?;
        if events.is_empty() {
            events = Event::DEFAULT.into();
        }
        Ok(Self {
            name: address.name()?.map(Into::into),
            interest: Interest {
                events,
                namespaces: address.list("namespaces").collect(),
            },
            format: address
                .words("format", "slack, teams, json")?
                .pop()
                .unwrap_or(ChatFormat::Json),
            endpoint: Endpoint::new(&address)?,
        })
    }

    pub(crate) fn tell(&mut self, digest: &NoticeDigest) -> Result<(), Undelivered> {
        let body = notice::text::message(self.format, digest).to_string();
        match self.endpoint.post("application/json", body.as_bytes()) {
            Ok(reply) if (200..300).contains(&reply.status) && !is_a_page(&reply.body) => Ok(()),
            Ok(reply) => Err(Undelivered {
                cause: format!(
                    "it answered {}{}",
                    reply.status,
                    if is_a_page(&reply.body) {
                        " with a web page"
                    } else {
                        ""
                    }
                ),
                retry_after: reply.retry_after,
            }),
            Err(error) => Err(Undelivered {
                cause: format!("{error:#}"),
                retry_after: None,
            }),
        }
    }
}
