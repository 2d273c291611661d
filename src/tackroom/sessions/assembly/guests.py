"""Assembling a guest's session: its model relay, its login and its host."""

import json
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from tackroom.config.lint import lint_guest
from tackroom.core.config.agent import AgentConfig
from tackroom.core.config.guest import Login
from tackroom.core.errors import UsageError
from tackroom.core.model import Model, ModelBackend
from tackroom.guests.host import GuestEnvironment, GuestHost, next_step
from tackroom.models import check_model_name
from tackroom.models.wire.relay import GuestRelay
from tackroom.runtime.egress.internal_server import InternalHttpServer
from tackroom.sessions.assembly.sandbox_environment import SandboxEnvironment
from tackroom.steps.plan import Picker
from tackroom.steps.run import Run

_LOGIN_BYTES = 2**20


def open_relay(config: AgentConfig, model: Model | ModelBackend, keys: Mapping[str, str]) -> GuestRelay | None:
    """The relay of a guest's model requests, or None for a guest with a login.

    The login is read now, so that a wrong one is found before anything starts.
    """
    assert config.guest
    if not isinstance(model, Model):
        raise UsageError("A guest reaches its model over HTTP. In a test, give it `StrictServer.model(...)`.")
    check_model_name(model.name, config.providers)
    lint_guest(config, model.name)
    if login := config.guest.granted_login:
        read_login(login)
        return None
    return GuestRelay(model, config.providers, os.environ, keys)


def read_login(login: Login | None) -> Mapping[str, bytes]:
    """The login file to give the guest, by name. It is read at each start, since the person's program renews it."""
    if login is None or login.source is None:
        return {}
    try:
        with Path(login.source).open("rb") as file:
            content = json.loads(file.read(_LOGIN_BYTES))
        if not isinstance(content, dict):
            raise ValueError
    except OSError as error:
        raise UsageError(
            f"Cannot read the login {login.source}: {error.strerror}. Sign in, or correct the path."
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(f"{login.source} is not a login's JSON. Name the guest's own {login.file}.") from None
    # The guest must not be able to renew the login, so these fields are emptied. Each is KEY or OUTER.KEY.
    for place in login.withheld:
        *outer, last = place.split(".")
        holder = content.get(outer[0]) if outer else content
        if isinstance(holder, dict) and holder.get(last):
            holder[last] = "" if outer else None
    return {login.file: json.dumps(content).encode()}


async def host_guest(
    run: Run, environment: SandboxEnvironment, relay: GuestRelay | None, stack: AsyncExitStack
) -> Picker:
    guest = run.state.config.guest
    egress = environment.egress
    assert guest and environment.workspace and egress.guest_port
    guest_environment = GuestEnvironment(
        guest=guest,
        workspace=environment.workspace,
        port=egress.guest_port,
        relay=relay,
        login=partial(read_login, guest.login),
    )
    host = await stack.enter_async_context(GuestHost(run, guest_environment))
    egress.internal_server = InternalHttpServer(host.handle).serve
    run.release = host.leave
    return partial(next_step, host)
