"""The NetworkPolicy that keeps a pod from its node's cloud identity."""

from collections.abc import Mapping

from pibox.targets.pod.kubectl import Kubectl, Object
from pibox.targets.pod.objects import KIND, labels_of

# Link-local addresses, and the other addresses at which Alibaba, AWS and Google serve a node's credentials.
DENIED = {
    "0.0.0.0/0": ["169.254.0.0/16", "100.100.100.200/32"],
    "::/0": ["fe80::/10", "fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128"],
}


def policy_for(name: str, labels: Object) -> Object:
    """Some network plugins never match a pod by its address, and a node's DNS cache has a link-local address."""
    blocks = [{"ipBlock": {"cidr": everything, "except": denied}} for everything, denied in DENIED.items()]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "podSelector": {"matchLabels": labels_of(name)},
            "policyTypes": ["Egress"],
            "egress": [
                {"to": [*blocks, {"namespaceSelector": {}}]},
                {"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]},
            ],
        },
    }


def unless_restricted(kubectl: Kubectl, name: str, labels: Object) -> list[Object]:
    """Returns no policy if one of the namespace's own limits these pods. Policies add up, so ours would lift that."""
    theirs = (
        each for each in kubectl.get("networkpolicies") if each["metadata"].get("labels", {}).get(KIND) != "pibox"
    )
    limiting = (each["spec"] for each in theirs if "Egress" in each["spec"].get("policyTypes", ()))
    return [] if any(_selects(each.get("podSelector", {}), labels) for each in limiting) else [policy_for(name, labels)]


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        is_in = rule["key"] in labels and (not rule.get("values") or labels[rule["key"]] in rule["values"])
        return is_in == (rule["operator"] in ("In", "Exists"))

    wanted = selector.get("matchLabels", {})
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions", ())))
