"""Cloud accounts: the region and credentials for Bedrock and Vertex AI, read from environment variables.

The vendors' libraries also look in the process's environment, in its user's files and at the machine's metadata
address. They may do so only when the given environment is the process's own. On a tackroom server it holds a project's
secrets, and the project must get nothing of the server's.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import field

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.extras import require

SERVICE_ACCOUNT = "GOOGLE_CREDENTIALS"
VERTEX_PROJECT = "ANTHROPIC_VERTEX_PROJECT_ID"

# A region becomes part of a host's name, and a project part of a path.
_REGION = re.compile(r"[a-z][a-z0-9-]{1,30}")
_PROJECT = re.compile(r"[a-z0-9][a-z0-9.:-]{0,99}")
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


@frozen
class AwsKeys:
    """Static AWS credentials."""

    access_key: str
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False)


@frozen
class AwsAccount:
    """The AWS region and credentials for Bedrock.

    With neither `keys` nor `ambient`, the endpoint's API key is sent.
    """

    region: str
    keys: AwsKeys | None = None
    # Whether botocore finds the credentials by itself.
    ambient: bool = False

    @property
    def base_url(self) -> str:
        return f"https://bedrock-runtime.{self.region}.amazonaws.com"


@frozen
class ServiceAccount:
    """The key of a Google Cloud service account."""

    email: str
    key_id: str
    private_key: str = field(repr=False)


@frozen
class GoogleAccount:
    """The Google Cloud region, project and credentials for Vertex AI."""

    region: str
    project: str | None
    service_account: ServiceAccount | None = None
    # Whether google-auth finds the credentials by itself, and the project too if that is None.
    ambient: bool = False

    @property
    def base_url(self) -> str:
        host = _VERTEX_HOSTS.get(self.region, f"{self.region}-aiplatform.googleapis.com")
        return f"https://{host}/v1"


Account = AwsAccount | GoogleAccount


def aws_account(name: str, environ: Mapping[str, str], *, has_key: bool) -> AwsAccount:
    """Return the AWS account that `environ` gives for the model called `name`, or raise `UsageError`."""
    require(name, "bedrock", "botocore")
    is_process_environ = environ is os.environ
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
    if not region and is_process_environ:
        region = _region_of_profile()
    region = _region(name, region, "AWS_REGION", "us-east-1")
    if has_key:
        return AwsAccount(region)
    if is_process_environ:
        return AwsAccount(region, ambient=True)
    access_key = environ.get("AWS_ACCESS_KEY_ID")
    secret_key = environ.get("AWS_SECRET_ACCESS_KEY")
    if not (access_key and secret_key):
        raise UsageError(
            f"{name} needs credentials. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return AwsAccount(region, AwsKeys(access_key, secret_key, environ.get("AWS_SESSION_TOKEN") or None))


def google_account(name: str, environ: Mapping[str, str], *, has_key: bool) -> GoogleAccount:
    """Return the Google account that `environ` gives for the model called `name`, or raise `UsageError`."""
    region = _region(name, environ.get("CLOUD_ML_REGION"), "CLOUD_ML_REGION", "global")
    project = environ.get(VERTEX_PROJECT) or None
    if has_key:
        return GoogleAccount(region, checked_project(name, project))
    # Each is looked for only once its parent is known to be there.
    require(name, "vertex", "google", "google.auth", "requests")
    if environ.get(SERVICE_ACCOUNT):
        account, its_project = _service_account(environ[SERVICE_ACCOUNT])
        return GoogleAccount(region, checked_project(name, project or its_project), account)
    if environ is not os.environ:
        raise UsageError(f"{name} needs credentials. Set {SERVICE_ACCOUNT} to the JSON of a service account's key.")
    if project is not None:
        project = checked_project(name, project)
    return GoogleAccount(region, project, ambient=True)


def checked_project(name: str, project: object) -> str:
    if not isinstance(project, str) or not _PROJECT.fullmatch(project):
        raise UsageError(f"{name} needs the id of a Google Cloud project. Set {VERTEX_PROJECT}.")
    return project


def _region(name: str, region: str | None, variable: str, example: str) -> str:
    if not region or not _REGION.fullmatch(region):
        raise UsageError(f"{name} needs a region. Set {variable} to one such as {example}.")
    return region


def _region_of_profile() -> str | None:
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session().get_config_variable("region")
    except BotoCoreError as error:
        raise UsageError(f"Cannot read your AWS profile: {error}. Check AWS_PROFILE and its config file.") from None
    return region


def _service_account(text: str) -> tuple[ServiceAccount, object]:
    """Parse a service account's JSON key, and return the account with its project id.

    Only the key is taken. The other fields of Google's credentials can name a URL, a file or a command.
    """
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    match document:
        case {"type": "service_account", "client_email": str(email), "private_key": str(key)}:
            return ServiceAccount(email, str(document.get("private_key_id", "")), key), document.get("project_id")
    raise UsageError(f"{SERVICE_ACCOUNT} is not the JSON of a service account's key. Set it to that file's content.")
