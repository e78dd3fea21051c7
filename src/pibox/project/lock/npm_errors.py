"""What to tell the user when vendoring fails, by npm's error code."""

from pibox.core.advice import advise
from pibox.core.errors import StepFailed

NETWORK_HINT = (
    "Check the registry in ~/.npmrc. If it can be reached only from this machine's network, as behind some "
    "proxies, set PIBOX_BUILD_NETWORK=host."
)
UNREACHABLE = {"ECONNREFUSED", "ECONNRESET", "ENOTFOUND", "EAI_AGAIN", "ETIMEDOUT", "ENETUNREACH", "EHOSTUNREACH"}
UNREACHABLE |= {"ERR_SOCKET_TIMEOUT", "EIDLETIMEOUT", "ECONNECTIONTIMEOUT", "FETCH_ERROR", "E502", "E503", "E504"}


def vendor_failure(package: str, code: str, detail: str, *, native: bool = False) -> StepFailed:
    if code in UNREACHABLE:
        kind, cause, hint = "registry-unreachable", "the npm registry cannot be reached", NETWORK_HINT
        hint = "Check the registry and the proxy in ~/.npmrc." if native else hint
    elif code in ("E404", "ETARGET", "ENOVERSIONS"):
        kind, cause = "unknown-package", "the npm registry has no such package or version"
        hint = "Check its spelling in pibox.toml. A private package needs its registry and token in ~/.npmrc."
    elif code in ("E401", "E403", "E407", "ENEEDAUTH") or "_ALERT_" in code:  # the last is for a client certificate
        kind, cause, hint = (
            "registry-refused",
            "the npm registry refused access",
            "Check the name, and the token in ~/.npmrc.",
        )
    elif "CERT" in code or code == "UNABLE_TO_VERIFY_LEAF_SIGNATURE":
        kind, cause = "certificate", "the npm registry's certificate is not trusted"
        hint = "Set NODE_EXTRA_CA_CERTS or image.ca_certificates to the PEM file of its certificate authority."
    elif code == "too-new":
        kind, cause = "too-new", "it needs a release that is younger than the minimum release age"
        hint = "Wait, choose an older version, or lower pi.min_release_age. By default that comes from ~/.npmrc."
    elif code == "workspace":
        kind, cause = "vendor", "it could not be installed"
        hint = (
            "Make the whole repository the source, and name the package's folder with path. If only pnpm can install "
            "the repository, use the package's npm release."
        )
    elif code == "EINTEGRITY":
        kind, cause = "integrity", "a download differs from what pibox.lock pins"
        hint = f"If you trust the new content, run: {advise('lock', '--update', '--package', package)}"
    else:
        kind, cause, hint = "vendor", "it could not be installed", "Correct its source or path in pibox.toml."
    return StepFailed(kind, f"{package}: {cause}: {detail}", hint, detail=f"{cause}: {detail}", package=package)
