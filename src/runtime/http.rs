//! Listeners, with limits on connections and on slow clients, and a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::tasks::Tasks;
use super::tls::{self, TlsError};

pub(crate) const MAX_CONNECTIONS: usize = 2048;
/// For the TLS handshake, and again for the first request's headers.
const OPENING_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that we never close one that it is about to use.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// The longest that the API server waits for a webhook.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the connections that are cut off after the drain.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// rustls reads 4 KiB at a time. With this buffer under it, a usual review takes one system call.
const SOCKET_BUFFER_BYTES: usize = 16 << 10;

/// Serves until `stop`, then finishes the requests under way.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: axum::Router,
    stop: CancellationToken,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let graceful = GracefulShutdown::new();
    let connections = Tasks::default();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        // A connection beyond the limit is closed at once.
        let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
            continue;
        };
        let tls = tls.clone();
        let router = router.clone();
        let watcher = graceful.watcher();
        connections.spawn_unnamed(async move {
            let _ = stream.set_nodelay(true);
            match tls {
                None => serve_connection(stream, router, watcher).await,
                Some(tls) => {
                    let stream = BufReader::with_capacity(SOCKET_BUFFER_BYTES, stream);
                    if let Ok(Ok(stream)) = timeout(OPENING_TIMEOUT, tls.accept(stream)).await {
                        serve_connection(stream, router, watcher).await;
                    }
                }
            }
            drop(permit);
        });
    }
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, graceful.shutdown()).await;
    connections.stop(CLOSE_TIMEOUT).await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: axum::Router,
    watcher: Watcher,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT)
        .max_concurrent_streams(128);
    let has_sent_request = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_sent_request);
    let router = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(move |request| {
        flag.store(true, Ordering::Relaxed);
        router.call(request)
    });
    let mut connection =
        std::pin::pin!(watcher.watch(builder.serve_connection(TokioIo::new(stream), service)));
    let is_still_open = timeout(OPENING_TIMEOUT, &mut connection).await.is_err();
    // A client that has sent no request by now is dropped.
    if is_still_open && has_sent_request.load(Ordering::Relaxed) {
        let _ = connection.await;
    }
}

/// Returns a blocking client. It follows no redirects, because a redirect would take its credentials along.
pub(crate) fn client(authority: Option<&[u8]>) -> Result<ureq::Agent, TlsError> {
    use ureq::tls::{Certificate, TlsConfig};
    let roots = tls::roots_or_system(authority)?
        .into_iter()
        .map(|root| Certificate::from_der(&root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(roots.into())
        .unversioned_rustls_crypto_provider(tls::provider());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .user_agent("handsoff");
    Ok(config
        .timeout_global(Some(Duration::from_secs(10)))
        .build()
        .into())
}
