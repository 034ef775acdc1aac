"""The Azure Functions app: bindings only. Everything behind them is in the `state` package."""

import azure.functions as func

from state.config import containers, variables
from state.functions import Host

# Anonymous, because the app checks its own tokens: a function key cannot carry scopes or an isolation key.
app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)
host = Host()


@app.route(route="v1/{*path}")
async def api(req: func.HttpRequest) -> func.HttpResponse:
    return await host.http(req)


@app.route(route="console/{*path}")
async def console(req: func.HttpRequest) -> func.HttpResponse:
    return await host.http(req)


# The host moves the lease on whether or not this raises, and drops the batch after the last retry. The sweep takes it.
@app.retry(
    strategy="exponential_backoff", max_retry_count="4", minimum_interval="00:00:02", maximum_interval="00:00:30"
)
@app.cosmos_db_trigger(
    arg_name="documents",
    connection=variables.COSMOS,
    database_name=containers.DATABASE,
    container_name=containers.TASKS,
    lease_container_name=containers.LEASES,
    feed_poll_delay=1000,
    max_items_per_invocation=100,
)
async def task_changed(documents: func.DocumentList) -> None:
    await host.tasks_changed(documents)


@app.event_grid_trigger(arg_name="event")
async def blob_changed(event: func.EventGridEvent) -> None:
    await host.blob_changed(event)


@app.timer_trigger(arg_name="timer", schedule="0 * * * * *")
async def sweep(timer: func.TimerRequest) -> None:
    await host.sweep()
