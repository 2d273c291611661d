"""The network policies around a pod. They only ever add up, so any that allows something undoes one that denies all."""

from collections.abc import Mapping, Sequence

from tackroom.core.errors import SandboxError
from tackroom.runtime.kubernetes.settings import SANDBOX, Object

# One for the namespace, and never deleted: a pod's own would go with its record, which its processes may outlive.
DENY_ALL: Object = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "tackroom-deny-all"},
    "spec": {
        "podSelector": {"matchExpressions": [{"key": SANDBOX, "operator": "Exists"}]},
        "policyTypes": ["Ingress", "Egress"],
    },
}


def opening(pod: Object, port: int) -> Object:
    """Lets one pod reach one port. It names no address, since network plugins differ on what those may match."""
    name = pod["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    return DENY_ALL | {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "podSelector": {"matchLabels": {SANDBOX: name}},
            "policyTypes": ["Egress"],
            "egress": [{"ports": [{"protocol": "TCP", "port": port}]}],
        },
    }


def require_closed(policies: Sequence[Object], labels: Mapping[str, str]) -> None:
    """That these deny a pod with these labels everything, in both directions."""
    applying = {
        p["metadata"]["name"]: p["spec"] for p in policies if _selects(p["spec"].get("podSelector", {}), labels)
    }
    for name, spec in applying.items():
        if any(spec.get(direction.lower()) for direction in spec["policyTypes"]):
            raise SandboxError(
                f"The NetworkPolicy '{name}' allows traffic to or from the sandbox's pod.\n"
                f"Have it leave out pods with the label {SANDBOX}, or give sandboxes a namespace of their own."
            )
    if {direction for spec in applying.values() for direction in spec["policyTypes"]} != {"Ingress", "Egress"}:
        raise SandboxError(
            f"The NetworkPolicy '{DENY_ALL['metadata']['name']}' no longer denies the sandbox's pod all traffic.\n"
            "Delete it, and tackroom will make it again."
        )


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(term: Object) -> bool:
        among, present = labels.get(term["key"]) in term.get("values", ()), term["key"] in labels
        return {"In": among, "NotIn": not among, "Exists": present, "DoesNotExist": not present}[term["operator"]]

    named = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return named and all(map(holds, selector.get("matchExpressions", ())))
