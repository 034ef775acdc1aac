"""What a deployment raises besides `Misconfigured`, and what it advises when Azure refuses."""

import re

from taskstate.protocol.errors import StateError

_DENIED = re.compile("RequestDisallowedByPolicy|ForbiddenByGovernancePolicy|disallowed by policy", re.IGNORECASE)
_NO_COSMOS_CAPACITY = re.compile("experiencing high demand|cosmosdbquota", re.IGNORECASE)
_POLICY_ADVICE = {
    "(purge|deletion) ?protection": (
        "Pass --purge-protection, which cannot be undone. Microsoft's landing zones also need --secret-days 90."
    ),
    "validity ?(period|days)|expiration date": "Pass --secret-days with the number of days that it allows.",
    r"\btags?\b": "Pass --tag NAME=VALUE for each tag that it requires.",
    "allowed ?locations": "Pass a --location that it allows.",
}
"""The option that satisfies a policy, by the words that Azure's refusal has for that policy."""


class DeployFailed(StateError):
    """Azure, a tool or the new app refused or failed. Trying again is always safe."""

    code = "deploy_failed"


class DeniedByPolicy(DeployFailed):
    """Azure Policy refused a request, and would refuse it again."""


def az_failure(command: str, reason: str) -> DeployFailed:
    """Returns the error for what `az` printed. Advice comes first, since Azure's own text can fill a screen."""
    said = f"`az {command}` failed: {reason}"
    if _DENIED.search(reason):
        advice = " ".join(text for words, text in _POLICY_ADVICE.items() if re.search(words, reason, re.IGNORECASE))
        advice = advice or "No option satisfies it: ask its owner for an exemption, or make the app by hand."
        return DeniedByPolicy(f"A policy of this subscription denies the deployment. {advice} {said}")
    if _NO_COSMOS_CAPACITY.search(reason):
        return DeployFailed(
            "Cosmos DB has no room for a new account in this region. Run the command again later, or now with "
            f"another --location if this is a first deployment. That run deletes the account that failed. {said}"
        )
    return DeployFailed(said)
