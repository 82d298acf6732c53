//! HTTP to a port on a Pod's loopback address, through the API server. That needs the right `pods/portforward`.

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::client::UpgradeConnectionError;

use super::{ApiError, Cluster, root_cause};

const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct PodPort {
    pub namespace: String,
    pub pod: String,
    pub port: u16,
}

fn broken(error: &dyn std::error::Error) -> ApiError {
    ApiError::Unreachable(root_cause(error))
}

impl Cluster {
    /// Returns `None` for a 404. Each call has a tunnel of its own, so that no pause between calls can break one.
    pub(crate) async fn get_from_pod(
        &self,
        target: &PodPort,
        path: &str,
    ) -> Result<Option<Bytes>, ApiError> {
        tokio::time::timeout(4 * self.transport.timing.request, self.tunnel(target, path))
            .await
            .map_err(|error| broken(&error))?
    }

    async fn tunnel(&self, target: &PodPort, path: &str) -> Result<Option<Bytes>, ApiError> {
        let pods = kube::Api::<Pod>::namespaced(self.transport.client().await, &target.namespace);
        let mut forwarder = pods
            .portforward(&target.pod, &[target.port])
            .await
            .map_err(|error| match error {
                kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => {
                    ApiError::of_status(
                        status.as_u16(),
                        format!("the port could not be forwarded: {status}"),
                    )
                }
                other => other.into(),
            })?;
        let stream = forwarder
            .take_stream(target.port)
            .ok_or_else(|| ApiError::Unreachable("the port was not forwarded".into()))?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| broken(&error))?;
        let exchange = async move {
            let request = hyper::Request::get(path)
                .header("host", "localhost")
                .body(Empty::<Bytes>::new());
            let answer = sender
                .send_request(request.map_err(|error| broken(&error))?)
                .await
                .map_err(|error| broken(&error))?;
            match answer.status().as_u16() {
                200 => {}
                404 => return Ok(None),
                code => return Err(ApiError::Refused(code, "the Pod could not answer".into())),
            }
            let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES)
                .collect()
                .await;
            Ok(Some(body.map_err(|error| broken(&*error))?.to_bytes()))
        };
        // The connection ends when the exchange drops its sender.
        let (result, _) = tokio::join!(exchange, connection);
        forwarder.abort();
        result
    }
}
