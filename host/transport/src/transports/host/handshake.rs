//! How two ends come by their ring. The receiver asks for one, and then says whether it could map it.
//!
//! Each attempt belongs to one transfer, which fails at both ends if the attempt does. The next one tries again.

use rdt_core::{Kind, Result};
use serde::{Deserialize, Serialize};

use super::end::End;
use super::ring::{Budget, Ring};
use super::{failed_by, lost, reactor};
use crate::net::rpc::{RpcRequest, RpcResponse};
use crate::os::ulimit::{PAUSE, Retries};
use crate::run_failure::fail_run;
use crate::transports::{Half, Side};

/// Each has the number of its attempt, since it may arrive late or twice.
#[derive(Serialize, Deserialize)]
enum Method {
    Ring(u64),
    Outcome(u64, Result<()>),
}

/// What the sender's task is told of a request.
pub(super) enum Step {
    Offered(u64, Ring),
    Outcome(u64, Result<()>),
}

pub(super) fn respond(request: &RpcRequest, budget: &Budget) -> Result<(Step, RpcResponse)> {
    Ok(match request.read() {
        Method::Ring(attempt) => {
            let _entered = reactor(Side::Send).enter();
            let (ring, descriptors) = Ring::create(budget)?;
            let answer = RpcResponse::new(&ring.slot_bytes, descriptors);
            (Step::Offered(attempt, ring), answer)
        }
        Method::Outcome(attempt, outcome) => (Step::Outcome(attempt, outcome), RpcResponse::new(&(), None)),
    })
}

impl End {
    /// The ring, and the first half to use it. `None` if the peer was forgotten before that.
    pub(super) async fn handshake(&self) -> Option<(Ring, Half)> {
        let mut attempt = 0;
        loop {
            let half = self.next(&self.halves).await?;
            let ring = match self.side {
                Side::Send => self.await_outcome(attempt).await,
                Side::Receive => self.unless_forgotten(self.ask_for_ring(attempt)).await,
            };
            let ring = ring.unwrap_or_else(|| Err(lost(self.peer)));
            let outcome = ring.as_ref().map(drop).map_err(Clone::clone);
            // A failure is reported first, because what caused it may also keep the outcome from getting through.
            let linked = match ring {
                Ok(ring) => Some((ring, half)),
                Err(error) => {
                    (half.end)(Err(error));
                    None
                }
            };
            if self.side == Side::Receive {
                self.unless_forgotten(self.call_until_delivered(&Method::Outcome(attempt, outcome))).await;
            }
            if linked.is_some() {
                return linked;
            }
            attempt += 1;
        }
    }

    async fn ask_for_ring(&self, attempt: u64) -> Result<Ring> {
        let answer = self.context.rpc.call_async(self.peer, &Method::Ring(attempt)).await?;
        Ring::join(answer.read(), answer.descriptors()?)
    }

    /// Repeats a request until the peer has heard it.
    async fn call_until_delivered(&self, request: &Method) {
        let mut retries = Retries::default();
        while let Err(error) = self.context.rpc.call_async(self.peer, request).await {
            if error.is(Kind::PeerLost) {
                tokio::time::sleep(PAUSE).await;
            } else if !retries.pause().await {
                fail_run(error);
                retries = Retries::default();
            }
        }
    }

    async fn await_outcome(&self, current: u64) -> Option<Result<Ring>> {
        let mut offered = None;
        loop {
            match self.next(&self.steps).await? {
                Step::Offered(attempt, ring) if attempt == current => offered = Some(ring),
                Step::Outcome(attempt, outcome) if attempt == current => {
                    return Some(match outcome {
                        Ok(()) => Ok(offered.expect("the receiver has mapped a ring that was offered")),
                        Err(error) => Err(failed_by(self.peer, error.message())),
                    });
                }
                _ => {}
            }
        }
    }
}
