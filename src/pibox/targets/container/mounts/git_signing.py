"""Lets git in a box sign with the user's SSH agent. Only the public key is read."""

import re

from pibox.targets.container.mounts import users_git
from pibox.targets.container.mounts.users_git import Reach, Setting

SWITCHES = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")
PUBLIC_KEY = r"(ssh|ecdsa|sk)-[\w@.-]+ AAAA[A-Za-z0-9+/]+=*"


class CannotSign(Exception):
    """The reason, and what the user can do."""


def for_box(users: dict[str, Setting], reach: Reach, *, has_agent: bool) -> tuple[dict[str, str], str | None]:
    """Returns the settings and the public key. If the box cannot sign, pibox.unsigned tells `up` and verify why."""
    switches = {key: users[key].value for key in SWITCHES if key in users}
    try:
        if "gpg.format" not in users or users["gpg.format"].value != "ssh":
            raise CannotSign("a box can sign only with an SSH key, and your gpg.format is not ssh.")
        if not has_agent:
            raise CannotSign('the box cannot use your SSH agent. To allow that, set ssh.keys to "agent".')
        key = _public_key(users.get("user.signingkey"), reach)
    except CannotSign as reason:
        signs = any(value.lower() not in ("false", "no", "off", "0", "") for value in switches.values())
        return {"pibox.unsigned": str(reason)} if signs else {}, None
    return {"gpg.format": "ssh", **switches}, key


def _public_key(setting: Setting | None, reach: Reach) -> str:
    if not setting:
        raise CannotSign("your global git config has no user.signingKey. Set it to the path of your public key.")
    if written_out := re.match(PUBLIC_KEY, setting.value.removeprefix("key::")):
        return written_out[0]
    # Any other file may be the private key.
    public_file = setting._replace(value=setting.value.removesuffix(".pub") + ".pub")
    try:
        found = re.match(PUBLIC_KEY, users_git.named_file(public_file, reach).decode("ascii", "replace"))
    except users_git.NotCopied as reason:
        raise CannotSign(f"pibox does not read the file in user.signingKey: {reason}.") from None
    if not found:
        raise CannotSign(
            "user.signingKey names no .pub file with a public key, and pibox never reads a private key. Save the "
            "public key next to the private one, under the same name with .pub added."
        )
    return found[0]
