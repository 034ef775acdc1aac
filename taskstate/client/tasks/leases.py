"""What attempts and locks share: a lease that is renewed in the background."""

from __future__ import annotations

import logging
import os
import socket
from dataclasses import replace

from taskstate.client.http.session import Session
from taskstate.protocol.coordination import WORKER_LENGTH

RENEWALS_PER_LEASE = 3
RETRY_SECONDS = 1.0

logger = logging.getLogger("taskstate.client")


def this_worker() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"[-WORKER_LENGTH:]


def with_headers(session: Session, headers: dict[str, str]) -> Session:
    return replace(session, headers={**session.headers, **headers})


def impatient(session: Session, lease: float) -> Session:
    """A copy of the session that gives up early, so that a renewal which hangs leaves time for the next."""
    return replace(session, retries=0, timeout=min(session.timeout, max(lease / RENEWALS_PER_LEASE, 2)))
