"""Connecting to Temporal."""

import asyncio

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from tackroom.core.errors import UsageError
from tackroom.sessions.opening import TEMPORAL_ADDRESS, temporal_address

_CONNECT_SECONDS = 10


def queue_of(pool: str) -> str:
    return f"tackroom/{pool}"


async def connect() -> Client:
    """The namespace, an API key and TLS come from Temporal's own variables, such as TEMPORAL_API_KEY."""
    address = temporal_address()
    try:
        settings = ClientConfig.load_client_connect_config(disable_file=True)
        settings["target_host"] = address or ""
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**settings)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RuntimeError, ValueError, OSError, RPCError) as error:
        cause = str(error).rpartition("error: ")[2][:300] or f"no answer in {_CONNECT_SECONDS} seconds"
        raise UsageError(
            f"Cannot use Temporal at {address}: {cause}. {TEMPORAL_ADDRESS} is HOST:PORT. Check it, and "
            "TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS."
        ) from None
    return client
