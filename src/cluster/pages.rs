//! Lists page by page, so that memory does not grow with the cluster.

use kube::api::ListParams;

use super::transport::{ApiRequest, Setback};
use super::{ApiError, Cluster, Query, collection, not_json};
use crate::k8s::api_resources::ApiKind;
use crate::k8s::json::{Document, Node};

/// The API server limits a page only by its number of items, so a longer answer is dropped and asked for in parts.
const MAX_PAGE_BYTES: usize = 4 << 20;

pub(crate) struct Pages<'a> {
    cluster: &'a Cluster,
    objects: kube::core::Request,
    metadata_only: bool,
    /// How many items to ask for, which follows their size.
    limit: u32,
    max_limit: u32,
    /// `None` after the last page.
    next: Option<ListParams>,
}

impl Cluster {
    pub(crate) fn pages(&self, api: &ApiKind, query: Query<'_>) -> Pages<'_> {
        let parameters = ListParams {
            field_selector: query.field_selector(),
            label_selector: query.label_selector(),
            ..ListParams::default()
        };
        Pages {
            cluster: self,
            objects: collection(api, query.namespace),
            metadata_only: query.metadata_only,
            limit: query.page_size(),
            max_limit: query.page_size(),
            next: Some(parameters),
        }
    }

    pub(crate) async fn list(
        &self,
        api: &ApiKind,
        query: Query<'_>,
        mut each: impl FnMut(Node<'_>),
    ) -> Result<(), ApiError> {
        let mut pages = self.pages(api, query);
        while let Some(page) = pages.next().await? {
            page.root().get("items").items().for_each(&mut each);
        }
        Ok(())
    }
}

impl Pages<'_> {
    pub(crate) async fn next(&mut self) -> Result<Option<Document<'static>>, ApiError> {
        let mut patience = self.cluster.transport.patience();
        while self.next.is_some() {
            match self.fetch().await {
                Ok(page) => return Ok(Some(page)),
                Err(setback) => {
                    let outcome = patience.wait_out(setback).await;
                    outcome.map_err(|setback| setback.error)?;
                }
            }
        }
        Ok(None)
    }

    /// Tries once to read the next page. After the last one, it returns the list's resourceVersion.
    pub(super) async fn try_next(
        &mut self,
        each: impl FnMut(Node<'_>),
    ) -> Result<Option<String>, Setback> {
        let page = self.fetch().await?;
        page.root().get("items").items().for_each(each);
        let version = page.root().at("metadata.resourceVersion").text();
        Ok(self.next.is_none().then(|| version.into_owned()))
    }

    /// A failure leaves the place in the list as it is.
    async fn fetch(&mut self) -> Result<Document<'static>, Setback> {
        loop {
            // A single item cannot be split, and the API server limits its size.
            let max_bytes = if self.limit > 1 {
                MAX_PAGE_BYTES
            } else {
                usize::MAX
            };
            let transport = &self.cluster.transport;
            let Some(text) = transport.send_for_up_to(max_bytes, self.request()?).await? else {
                self.limit = (self.limit / 4).max(1);
                continue;
            };
            if text.len() < MAX_PAGE_BYTES / 4 {
                self.limit = (self.limit * 2).min(self.max_limit);
            }
            let page = Document::parse(text).ok_or_else(not_json)?;
            self.turn(&page.root().at("metadata.continue").text());
            return Ok(page);
        }
    }

    fn request(&self) -> Result<ApiRequest, ApiError> {
        let parameters = self.next.clone().unwrap_or_default().limit(self.limit);
        Ok(if self.metadata_only {
            self.objects.list_metadata(&parameters)?
        } else {
            self.objects.list(&parameters)?
        })
    }

    fn turn(&mut self, token: &str) {
        let parameters = self.next.take().filter(|_| !token.is_empty());
        self.next = parameters.map(|parameters| parameters.continue_token(token));
    }
}
