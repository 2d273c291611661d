"""Telling webhooks that a session waits or has ended. None of them can change the result."""

import asyncio
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import aiohttp

from tackroom.core.errors import StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.notify import Webhook, is_webhook_address, occasion_of
from tackroom.core.route import proxy_for
from tackroom.journal.events import Notified
from tackroom.journal.log import Journal
from tackroom.models.wire.route import trust_for
from tackroom.sessions.notices import Notice, notice
from tackroom.sessions.result import Result

ANSWER_SECONDS = 3.0
# The pauses between attempts. They are short, since a command does not exit until its webhooks are done with.
RETRY_SECONDS = (1, 4)


@frozen
class Failure:
    """`why` never quotes an error or a reply, either of which may hold the address."""

    why: str
    is_transient: bool = False


async def notify(journal: Journal, result: Result[Any]) -> None:
    stop = f"{result.session}-{journal.head.seq}"
    posts = [
        _deliver(webhook, notice(result, webhook.format), f"{stop}-{place}")
        for place, webhook in enumerate(journal.state.config.notify)
        if occasion_of(result.status) in webhook.when
    ]
    if outcomes := await asyncio.gather(*posts):
        with suppress(StoreError):
            await journal.append(*outcomes)


async def _deliver(webhook: Webhook, sent: Notice, message_id: str) -> Notified:
    # An attempt that got no answer may have arrived. The id lets the receiver tell a repeat.
    sent = replace(sent, headers=sent.headers | {"webhook-id": message_id})
    failure = await post_once(webhook, sent, os.environ, ANSWER_SECONDS)
    for pause in RETRY_SECONDS:
        if failure is None or not failure.is_transient:
            break
        await asyncio.sleep(pause)
        failure = await post_once(webhook, sent, os.environ, ANSWER_SECONDS)
    return Notified(webhook.target, failure.why if failure else None)


async def post_once(webhook: Webhook, sent: Notice, variables: Mapping[str, str], seconds: float) -> Failure | None:
    try:
        async with asyncio.timeout(seconds):
            status = await _post(webhook, sent, variables)
    except UsageError as error:
        return Failure(str(error))
    except TimeoutError:
        return Failure(f"it did not answer in {seconds:g} s.", is_transient=True)
    except aiohttp.ClientConnectorCertificateError:
        return Failure("its certificate is not trusted. If it is your company's, set TACKROOM_CA_BUNDLE.")
    except Exception as error:
        return Failure(f"it cannot be reached ({type(error).__name__}). Check the address.", is_transient=True)
    if 200 <= status < 300:
        return None
    is_transient = status in (408, 429) or status >= 500
    return Failure(f"it answered HTTP {status}. Check the address and `format`.", is_transient)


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
