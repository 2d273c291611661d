"""Telling webhooks that a session waits or has ended. Each gets one attempt, and none can change the result."""

import asyncio
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp

from tackroom.core.errors import StoreError, UsageError
from tackroom.core.notify import Webhook, is_webhook_address, occasion_of
from tackroom.core.route import proxy_for
from tackroom.journal.events import Notified
from tackroom.journal.log import Journal
from tackroom.models.wire.route import trust_for
from tackroom.sessions.notices import Notice, notice
from tackroom.sessions.result import Result

# For all webhooks together, since they are posted to at once. The session's lock is held meanwhile.
WAIT_SECONDS = 3.0


async def notify(journal: Journal, result: Result[Any]) -> None:
    webhooks = [webhook for webhook in journal.state.config.notify if occasion_of(result.status) in webhook.when]
    posts = (problem_posting(webhook, notice(result, webhook.format), os.environ, WAIT_SECONDS) for webhook in webhooks)
    if errors := await asyncio.gather(*posts):
        with suppress(StoreError):
            await journal.append(*(Notified(hook.target, error) for hook, error in zip(webhooks, errors, strict=True)))


async def problem_posting(webhook: Webhook, sent: Notice, variables: Mapping[str, str], seconds: float) -> str | None:
    """It never quotes an error or a reply, either of which may hold the address."""
    try:
        async with asyncio.timeout(seconds):
            status = await _post(webhook, sent, variables)
    except UsageError as error:
        return str(error)
    except TimeoutError:
        return f"it did not answer in {seconds:g} s."
    except aiohttp.ClientConnectorCertificateError:
        return "its certificate is not trusted. If it is your company's, set TACKROOM_CA_BUNDLE."
    except Exception as error:
        return f"it cannot be reached ({type(error).__name__}). Check the address."
    return None if 200 <= status < 300 else f"it answered HTTP {status}. Check the address and `format`."


async def _post(webhook: Webhook, sent: Notice, variables: Mapping[str, str]) -> int:
    url = webhook.url or _value_of(webhook.url_env or "", variables)
    if not is_webhook_address(url):
        raise UsageError(f"{webhook.url_env} holds no HTTP address. Set it to the webhook's whole URL.")
    token = {"Authorization": f"Bearer {_value_of(webhook.token_env, variables)}"} if webhook.token_env else {}
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust_for(url, os.environ))) as client,
        client.post(
            url,
            data=io.BytesIO(sent.body),
            headers={"User-Agent": "tackroom", **sent.headers, **token},
            proxy=proxy_for(url, os.environ),
            allow_redirects=False,
        ) as response,
    ):
        return response.status


def _value_of(variable: str, variables: Mapping[str, str]) -> str:
    if not (value := variables.get(variable, "").strip()):
        raise UsageError(f"{variable} is not set. Set it where tackroom runs.")
    return value
