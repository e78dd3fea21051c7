"""The kinds of value that pibox.toml holds. Each refusal completes the sentence "KEY ..."."""

import json
import math
import posixpath
import re
import sys
from collections.abc import Callable
from datetime import date, time
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pibox.core import process, resources, times
from pibox.project.config import providers
from pibox.project.config.entries import (
    NPM_RANGE,
    VOLUME_NAME,
    parse_destination,
    parse_mount,
    parse_ports,
    parse_source,
)
from pibox.project.private_paths import is_pattern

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
OWN_PROGRAMS = (".", "pi", "node", "npm", "npx", "rg", "fd", "dssh", "dscp", "sh", "bash", "env", "python3")
SHORT_JQ_PROGRAM = 1000  # characters. The time to compile grows faster than the length
VALUE_LIMIT = 127 * 2**10  # Linux allows 128 KiB for a variable, with its name
WILDCARD_LIMIT = 4
VERSION_BOUND = r"(==|!=|<=?|>=?|~=)? *\d[\w.]{0,39}\*?"
POD_BOX_NAME = r"pibox-[a-z0-9-]{1,35}(?<!-)"
SSH_TIME = rf"{times.DURATION}|(\d{{1,6}}[smhdw])*\d{{1,6}}|yes|no"  # to ssh, a bare number is seconds
Dollars = Annotated[float, Field(ge=0, le=1_000_000, allow_inf_nan=False)]
ProcessLimit = Annotated[int, Field(ge=128, le=4_000_000)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[int, Field(ge=5, le=86400)]


def holds_key(content: bytes) -> bool:
    return KEY_SHAPE.search(content) is not None


def looks_secret(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(
        value and (NAME.search(name) or SHORT_NAME.search(name) or VALUE.search(value))
    )


def size_in_bytes(size: str) -> int:
    """Takes a value that is valid as `Memory`."""
    number, unit = re.findall(r"([\d.]+)(.)", size.lower())[0]
    return int(float(number) * 1024 ** ("kmgt".index(unit) + 1))


def _matching(pattern: str, refusal: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(refusal)
        return text

    return AfterValidator(check)


def _parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def _inner_path(text: str) -> str:
    path = posixpath.normpath(text)
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("must be a relative path that stays inside its folder")
    return path


def _writable_path(text: str) -> str:
    if (path := _inner_path(text)) in (".", "package.json") or path.split("/")[0] == "node_modules":
        raise ValueError("must name a file or folder that the package writes, and not the package itself")
    return f"{path}/" if text.endswith("/") else path


def name_and_path(program: str) -> tuple[str, str]:
    named = re.fullmatch(r"(\w[\w.+-]*)=(.*)", program)
    return (named[1], _inner_path(named[2])) if named else (posixpath.basename(program), program)


def _program_path(text: str) -> str:
    name, path = name_and_path(program := _inner_path(text))
    if name in OWN_PROGRAMS or path == ".":
        raise ValueError(f"would hide {name}" if path != "." else "must name a file")
    return program


def _workspace_path(text: str) -> str:
    if (path := _inner_path(text)) == "." or ".git" in path.split("/"):
        raise ValueError("must name something inside the workspace, and outside .git")
    if re.search(r"[*?\x00-\x1f]|\s$", path):
        raise ValueError("must be one plain path, with no pattern")
    return path


def _private_path(text: str) -> str:
    path = _inner_path(text)
    if is_pattern(posixpath.basename(path)):
        raise ValueError('must end in the name of a folder, as "**/node_modules" does')
    if path.count("*") > WILDCARD_LIMIT or any("**" in step and step != "**" for step in path.split("/")):
        raise ValueError(f"may have up to {WILDCARD_LIMIT} of *, and ** only between slashes")
    _workspace_path(re.sub(r"[*?]", "_", path))
    return path


def _stop_time(text: str) -> None:
    if not 1 <= (times.seconds_in(text) or 0) <= 3600:
        raise ValueError('must be a duration from "1s" to "1h", such as "90s" or "5m"')


def _ports(value: Any) -> Any:
    parse_ports(value)
    return value


def parse_allowed(text: str) -> None:
    if not text.startswith("@"):
        parse_destination(text)
    elif text[1:] not in providers.REGISTRIES and not providers.group(text):
        raise ValueError(f"is not a known group. The groups are: {', '.join(providers.group_names())}")


def _proxy_url(text: str) -> None:
    if "@" in text:
        raise ValueError("must not hold a login. Put USER:PASSWORD in a variable, and name it in seal.proxy_login_env")
    match = re.fullmatch(r"http://([^/.][^/]*)/?", text)
    if not match or not parse_destination(match[1]).port:
        raise ValueError('must be an http address with a port, such as "http://proxy.example.com:3128"')


def _repository(text: str) -> None:
    match = re.fullmatch(r"([^/.@][^/@]*)(/\.?[\w~+-][\w.~+-]{0,99}){1,10}", text, re.ASCII)
    if not match or match[1].endswith(":"):
        raise ValueError('must be a repository such as "github.com/owner/repo", in quotes and without https://')
    parse_destination(match[1])


def _provider_url(text: str) -> None:
    match = re.fullmatch(r"https?://([^/.@][^/@]*)(/[\w~+-][\w.~+-]*)*/?", text, re.ASCII)
    if not match:
        raise ValueError('must be an address such as "https://llm.example.com/v1", with no login and no query')
    parse_destination(match[1])


def _variable_value(text: str) -> str:
    if len(text.encode()) > VALUE_LIMIT:
        raise ValueError("is over the limit of 127 KiB for a variable. Put the text in a file instead")
    return text


def _cpus(value: Any) -> Any:
    if not re.fullmatch(r"\d{1,4}(\.\d{1,2})?", str(value), re.ASCII) or not float(value):
        raise ValueError("must be a number of cores, such as 2 or 1.5")
    return value


def _gpus(value: Any) -> Any:
    if not re.fullmatch(r"all|[1-9]\d*|device=[\w:-]+(,[\w:-]+)*", str(value), re.ASCII):
        raise ValueError('must be "all", a number, or a list of devices such as "device=0,1"')
    return value


def _home_path(text: str) -> str:
    path = _inner_path(text.removeprefix("~/"))
    if path == "." or path == ".pi/agent/settings.json" or f"{path}/".startswith(".pi/agent/pibox/"):
        raise ValueError("is managed by pibox. Put defaults for settings.json under [settings]")
    return path


def _link(value: Any) -> Any:
    if not isinstance(value, bool) and not (isinstance(value, list) and all(isinstance(n, str) and n for n in value)):
        raise ValueError("must be true, or an array of the names of extension files")
    return value


def _compile_jq(program: str) -> None:
    forms = [program, f"({program}\n)"]  # verify runs the second form, which leaves no place for a module import
    if "import" in program or "include" in program:
        forms.reverse()  # or jq would read the module, which may be a pipe
    if error := _jq_error(forms[0]) or _jq_error(forms[1]):
        raise ValueError(f"is not a jq program: {error.splitlines()[0].removeprefix('jq: error: ').rstrip(':')}")


@cache
def _jq_error(program: str) -> str | None:
    """Compiles the program. jq computes constants as it compiles, so a string times a number can take gigabytes."""
    if "*" in program or len(program) > SHORT_JQ_PROGRAM:
        command = [sys.executable, "-P", str(resources.CHECKS / "limited_jq.py")]
        answer = json.loads(process.run(command, stdin=json.dumps({"program": program}).encode(), timeout=600).stdout)
        if "stopped" in answer:
            raise ValueError(f"cannot be compiled, because it {answer['stopped']}")
        return str(answer["error"]) if "error" in answer else None
    import jq

    try:
        jq.compile(program)
    except ValueError as error:
        return str(error)
    return None


def _json_value(value: Any) -> Any:
    if isinstance(value, date | time) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"contains {value}, which is not valid in JSON. Put it in quotes")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _json_value(item)
    return value


Text = Annotated[str, _matching(r"[^\x00]*", "must not hold a NUL character")]
VariableValue = Annotated[Text, AfterValidator(_variable_value)]
Words = Annotated[Text, _matching(r"(?s).*\S.*", "must not be empty")]
Line = Annotated[Text, _matching(r"[^\r\n]*", "must be a single line. For a value with several lines, use box.env")]
InnerPath = Annotated[Words, AfterValidator(_inner_path)]
InnerPathOrNone = Annotated[Text, AfterValidator(lambda text: text and _inner_path(text))]
WritablePath = Annotated[Words, AfterValidator(_writable_path)]
ProgramPath = Annotated[Words, AfterValidator(_program_path)]
WorkspacePath = Annotated[Words, AfterValidator(_workspace_path)]
PrivatePath = Annotated[Words, AfterValidator(_private_path)]
PortPair = Annotated[int | str, BeforeValidator(_ports)]
Cpus = Annotated[int | float | str, BeforeValidator(_cpus)]
Gpus = Annotated[int | str, BeforeValidator(_gpus)]
Allowed = Annotated[str, _parsed_by(parse_allowed)]
HostPattern = Annotated[str, _parsed_by(parse_destination)]
ProxyUrl = Annotated[str, _parsed_by(_proxy_url)]
Repository = Annotated[str, _parsed_by(_repository)]
GitUser = Annotated[str, _matching(r"[\w.@+-]{1,100}", "must be a user's name")]
Header = Annotated[
    str,
    _matching(r"[A-Za-z][A-Za-z0-9-]{0,63}", "must be the name of an HTTP header"),
    _matching(r"(?i)(?!(host|connection|upgrade|content-.*|.*-encoding)$).*", "is a header that cannot hold a key"),
]
ProviderUrl = Annotated[str, _parsed_by(_provider_url)]
ProviderName = Annotated[str, _matching(r"[A-Za-z0-9][\w.-]{0,39}", "must be the name of one of pi's providers")]
HomePath = Annotated[Words, AfterValidator(_home_path)]
Link = Annotated[list[str] | bool, BeforeValidator(_link)]
JsonValue = Annotated[Any, AfterValidator(_json_value)]
JqProgram = Annotated[Words, _parsed_by(_compile_jq)]
SourceText = Annotated[Words, _parsed_by(parse_source)]
MountText = Annotated[Words, _parsed_by(parse_mount)]
VersionRange = Annotated[str, _matching(NPM_RANGE, 'must be a version, a range or a tag such as "latest"')]
ImageName = Annotated[str, _matching(r"[A-Za-z0-9][\w.:/@-]*", 'must be an image name such as "node:24-trixie-slim"')]
ImageOrNone = Annotated[str, _matching(r"([A-Za-z0-9][\w.:/@-]*)?", 'must be the name of a pushed image, or ""')]
NetworkName = Annotated[str, _matching(r"[A-Za-z0-9][\w.-]*", "must be the name of a network")]
VolumeName = Annotated[str, _matching(VOLUME_NAME, "must be a volume's name: letters, digits, _, . and -")]
AptPackage = Annotated[str, _matching(r"[a-z0-9][\w.+:=~/-]+", "must be one Debian package, as NAME or NAME=VERSION")]
PathEntry = Annotated[str, _matching(r"/[^:\r\n\x00]*", "must be one absolute path, without a colon")]
Memory = Annotated[str, _matching(r"(?i)\d+(\.\d+)?[kmgt]i?b?", 'must be a size such as "512m" or "8g"')]
Age = Annotated[str, _matching(f"0|{times.DURATION}", f'must be a duration such as {times.EXAMPLES}, or "0"')]
StopTime = Annotated[str, _parsed_by(_stop_time)]
SshTime = Annotated[str, _matching(SSH_TIME, f'must be a duration such as {times.EXAMPLES}, or "yes" or "no"')]
UserName = Annotated[str, _matching(r"\w[\w.@ -]*", "must be a user's name")]
Destination = Annotated[
    str,
    _matching(r"[^-\s][^\s]*", 'must be an alias, "user@host" or "ssh://user@host:port". Options go in an ssh config'),
]
HostFolder = Annotated[str, _matching(r"(~|~?/[^\r\n\x00]*)", "must be a path on the host that starts with / or ~/")]
HostName = Annotated[
    str,
    _matching(r"[A-Za-z0-9][\w.-]{0,62}", "must be a name of letters, digits, ., _ and -"),
    _matching(r"(?!all$).*", "is reserved, because --host all means every host. Choose another name"),
]
StageName = Annotated[str, _matching(r"([A-Za-z][\w.-]*)?", "must be the name of a stage of the Dockerfile")]
ContainerFolder = Annotated[str, _matching(r"(/[^/\x00-\x1f]+)+/?", "must be an absolute path, other than /")]
ToolName = Annotated[
    str,
    _matching(r"[a-z0-9][a-z0-9._-]{0,63}", "must be a conda-forge package's name, of a-z, 0-9, ., _ and -"),
]
ToolVersion = Annotated[
    str,
    _matching(
        rf"\*|{VERSION_BOUND}(, *{VERSION_BOUND}){{0,5}}", 'must be a version such as "1.25", ">=3.11,<3.14" or "*"'
    ),
]
ServiceName = Annotated[
    str,
    _matching(
        r"[a-z][a-z0-9_-]{0,29}(?<![_-])", "must be a name of at most 30 of a-z, 0-9, _ and -, with a letter first"
    ),
]
PackageName = Annotated[
    str,
    _matching(r"[a-z0-9][a-z0-9._-]{0,99}", "must be a name of at most 100 of a-z, 0-9, ., _ and -"),
    _matching(r"(?!(pi|pibox|node|node_modules)$).*", "is a reserved name. Choose another one"),
]
_NotOurs = Annotated[
    str,
    _matching(r"(?s)(?!PATH$).*", "cannot be set here. Add to PATH with image.path"),
    _matching(r"(?s)(?!(HOME|USER|LOGNAME|PIBOX_UID|PIBOX_GID)$).*", "is set by pibox itself"),
]
Variable = Annotated[_NotOurs, _matching(r"[A-Za-z_]\w*", "must be a variable's name: letters, digits and _")]
# Elasticsearch takes its settings as variables with dots.
ServiceVariable = Annotated[_NotOurs, _matching(r"[A-Za-z_][\w.]*", "must be a name of letters, digits, . and _")]
SettingName = Annotated[
    str, _matching(r"(?s)(?!packages$).*", "is managed by pibox. Write a [packages.NAME] table for each package")
]
TokenVariable = Annotated[
    Variable, _matching(r"(?!gh[pousr]_|github_pat_).*", "must be the name of a variable, and not the token itself")
]
ClusterName = Annotated[str, _matching(r"[A-Za-z0-9][\w-]{0,62}", "must be a name of letters, digits, _ and -")]
Context = Annotated[str, _matching(r"[^\x00-\x1f]+", "must be the name of a context in your kubeconfig")]
ObjectName = Annotated[str, _matching(r"[a-z0-9][a-z0-9.-]{0,252}", "must be a name of a-z, 0-9, . and -")]
PodBoxName = Annotated[str, _matching(POD_BOX_NAME, 'must be "pibox-" followed by at most 35 of a-z, 0-9 and -')]
ImageRepository = Annotated[
    str,
    _matching(
        r"[A-Za-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)+",
        'must be a repository without a tag, such as "registry.example.com/team/box"',
    ),
]
Platform = Annotated[str, _matching(r"linux/\w+(/\w+)?", 'must be a platform such as "linux/amd64"')]
Quantity = Annotated[str, _matching(r"[1-9]\d{0,8}[MGT]i?", 'must be a size such as "10Gi"')]
