"""Which cluster, as whom, and in which namespace."""

import os
import re
from pathlib import Path

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME, load_incluster_config
from kubernetes_asyncio.config.kube_config import load_kube_config

from tackroom.core.errors import SandboxError

NAMESPACE = "TACKROOM_KUBERNETES_NAMESPACE"


async def sign_in(configuration: Configuration) -> str:
    """Fills in `configuration`, and gives the namespace."""
    files = os.environ.get("KUBECONFIG")
    in_cluster = not files and "KUBERNETES_SERVICE_HOST" in os.environ
    files = files or "~/.kube/config"
    if not in_cluster and not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        raise SandboxError(
            f"There is no Kubernetes cluster to use: {files} does not exist.\n"
            "Name a kubeconfig file in KUBECONFIG, or run tackroom in a pod with a service account."
        )
    try:
        own = _from_the_pod(configuration) if in_cluster else await _from_files(configuration, files)
    except Exception as error:
        # The client raises whatever a malformed file leads to. A YAML error's later lines quote it, token and all.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
        if in_cluster:
            raise SandboxError(
                f"This pod's service account cannot be used. ({cause})\n"
                "Give the pod `automountServiceAccountToken: true`, or set KUBECONFIG."
            ) from None
        raise SandboxError(
            f"The kubeconfig {files} cannot be used. ({cause})\nTry it with `kubectl version`."
        ) from None
    namespace = os.environ.get(NAMESPACE) or own
    # It becomes part of a URL.
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise SandboxError(f"'{namespace}' is not the name of a namespace.\nSet {NAMESPACE} to one.")
    return namespace


def _from_the_pod(configuration: Configuration) -> str:
    load_incluster_config(configuration)
    return Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()


async def _from_files(configuration: Configuration, files: str) -> str:
    loader = await load_kube_config(files, client_configuration=configuration, persist_config=False)
    return str((loader.current_context or {})["context"].get("namespace") or "default")
