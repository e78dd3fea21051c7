"""Guesses whether a value is a secret. In doubt, the answer is yes."""

import re

NAME = re.compile(r"(?i)(key|token|secret|passw(or)?d|credential|auth(orization)?|cookie|webhook(.?url)?|ntfy)s?$")
SHORT_NAME = re.compile(r"(?i)(^|[_-])(pass|pwd|pat|dsn)$")
VALUE = re.compile(
    r"""(?x) //[^/\s"]+:[^/\s"]+@ | \b(sk-|gh[opsu]_|xox[abp]-|AKIA|AIza|Bearer\ )[\w-]{12,} | PRIVATE\ KEY
    | (?i: ([?&]|(^|\s)--?)[\w-]*(key|token|secret|password|sig)\b | //[^\s]*(hooks\.|/webhooks?/) )"""
)
# In code and prose, where words such as `--token` are common, only the shape of a real key counts.
KEY_SHAPE = re.compile(
    rb"""(?x) \b(sk-(?=[\w-]*\d)[\w-]{24,} | (gh[opsu]_|github_pat_|gsk_|hf_|xai-|AIza)(?=\w*\d)[\w-]{30,}
    | xox[abp]-\d[\w-]{20,} | AKIA(?!\w*EXAMPLE)[A-Z0-9]{16}\b)"""
)


def holds_key(content: bytes) -> bool:
    return KEY_SHAPE.search(content) is not None


def looks_secret(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(
        value and (NAME.search(name) or SHORT_NAME.search(name) or VALUE.search(value))
    )
