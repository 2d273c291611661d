"""Enforces one namespace's egress policies with nftables, in the network namespace that `.ci/kubernetes` makes.

It stands in for a network plugin such as Calico, which neither Debian nor conda-forge has. It knows `matchLabels`,
`Exists` and rules by TCP port. Like the real ones, it acts a moment after a pod or a policy appears.
"""

import json
import os
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from ruamel.yaml import YAML


def selects(selector, labels):
    present = [term["key"] in labels for term in selector.get("matchExpressions", ()) if term["operator"] == "Exists"]
    return all(present) and selector.get("matchLabels", {}).items() <= labels.items()


def rules(pods, policies):
    for pod in pods:
        labels = pod["metadata"].get("labels", {})
        specs = [policy["spec"] for policy in policies if "Egress" in policy["spec"]["policyTypes"]]
        specs = [spec for spec in specs if selects(spec["podSelector"], labels)]
        if specs and (address := pod["status"].get("podIP")):
            for rule in (rule for spec in specs for rule in spec.get("egress", ())):
                for match in [f"tcp dport {port['port']}" for port in rule.get("ports", ())] or [""]:
                    yield f"ip saddr {address} {match} accept"
            yield f"ip saddr {address} drop"


def main(kubeconfig, namespace):
    assert os.getppid() == 1 and b"--inside" in Path("/proc/1/cmdline").read_bytes(), "only .ci/kubernetes runs this"
    config = YAML().load(Path(kubeconfig))
    cluster, headers = (
        config["clusters"][0]["cluster"],
        {"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
    )
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])

    def listed(group, kind):
        request = urllib.request.Request(f"{cluster['server']}/{group}/namespaces/{namespace}/{kind}", headers=headers)
        with urllib.request.urlopen(request, context=tls) as response:
            return json.load(response)["items"]

    applied = None
    while True:
        wanted = "\n".join(rules(listed("api/v1", "pods"), listed("apis/networking.k8s.io/v1", "networkpolicies")))
        if wanted != applied:
            chain = f"chain pods {{\ntype filter hook prerouting priority 0\n{wanted}\n}}"
            table = f"table ip policies\ndelete table ip policies\ntable ip policies {{\n{chain}\n}}\n"
            subprocess.run(["nft", "-f", "-"], input=table, text=True, check=True)
            applied = wanted
        time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
