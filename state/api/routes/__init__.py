"""Every route. The router tries them in this order, so the busiest come first."""

from state.api.routes import (
    batches,
    blobs,
    copies,
    entries,
    health,
    listing,
    locks,
    removal,
    stores,
    subtasks,
    tasks,
    tenants,
    tokens,
    uploads,
)

_MODULES = (
    entries,
    batches,
    blobs,
    uploads,
    copies,
    listing,
    locks,
    tasks,
    subtasks,
    removal,
    stores,
    tenants,
    tokens,
    health,
)

ENDPOINTS = [endpoint for module in _MODULES for endpoint in module.routes]
