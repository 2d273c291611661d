"""What `doctor` can learn of a cluster without making a pod."""

from tackroom.core.backend import Finding
from tackroom.runtime.kubernetes.cluster import POLICIES, Cluster

RIGHTS = {
    ("", "pods"): ("create", "get", "list", "delete"),
    ("", "pods/exec"): ("create", "get"),
    ("networking.k8s.io", POLICIES): ("create", "list", "delete"),
}


async def findings(cluster: Cluster) -> tuple[Finding, ...]:
    missing = [
        f"{verb} {resource}"
        for (group, resource), verbs in RIGHTS.items()
        for verb in verbs
        if not await cluster.allows(verb, group, resource)
    ]
    return (
        Finding("cluster", True, f"{cluster.address}, namespace {cluster.namespace}"),
        Finding("cluster rights", False, f"Missing: {', '.join(missing)}.", "Bind the Role in docs/kubernetes.md.")
        if missing
        else Finding("cluster rights", True, "All are there. The network and the limits are checked in each pod."),
    )
