"""Every key of pibox.toml. A key needs the user's approval unless it is marked FREE.

`./dev docs` makes docs/reference/keys.md from these classes and their docstrings.
"""

import difflib
from collections import Counter
from itertools import permutations
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from pibox.project.config import providers
from pibox.project.config import values as v
from pibox.project.config.entries import Folder, Source, parse_ports, parse_source
from pibox.project.last_use import OPEN_NETWORKS
from pibox_entry.key_paths import value_at

FREE = "stays inside the container"
DEFAULT_BASE = "node:24-trixie-slim"
PACKAGE_LIMIT, CHECK_LIMIT, TOOL_LIMIT, SERVICE_LIMIT = 200, 200, 30, 20
PRICE_LIMIT, REPOSITORY_LIMIT = 200, 30
DOCKER = "docker"  # the name of the service behind box.docker
DOCKER_TOOLS = {"docker-cli": "28", "docker-compose": "2"}  # later ones need a newer API than its Podman has
FILTERS = ("extensions", "skills", "prompts", "themes")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True, serialize_by_alias=True)


class Pi(Table):
    """Which pi to install, and how."""

    version: v.VersionRange = "latest"
    """A version, a range or a tag of pi. `pibox.lock` pins the exact version."""
    min_release_age: v.Age | None = None
    """Lock no npm release that is [younger than this](packages.md#a-minimum-release-age), such as `"3d"`."""
    accelerate: bool = True
    """With `false`, the image has none of the [caches that make pi start faster](image.md#start-up-caches)."""


class ImageTable(Table):
    """How the box's image is built."""

    base: Annotated[v.ImageName, FREE] = DEFAULT_BASE
    """[Any Debian or Ubuntu image](config.md#your-own-base), or [`pibox:bootstrap`](image.md#the-bootstrap-base)."""
    dockerfile: Annotated[v.InnerPathOrNone, FREE] = ""
    """A Dockerfile in the workspace. pibox builds it first, and uses the result in place of `base`."""
    target: Annotated[v.StageName, FREE] = ""
    """The stage of that Dockerfile to build. By default, its last one."""
    context: Annotated[v.InnerPath, FREE] = "."
    """The folder that the Dockerfile copies files from, relative to the workspace."""
    from_: Annotated[v.ImageOrNone, FREE, Field(alias="from")] = ""
    """A [pushed image](teams.md) to run instead of building one."""
    network: v.NetworkName = "default"
    """The Docker network for locking and building."""
    apt: Annotated[list[v.AptPackage], FREE] = []
    """Debian packages to install, as `NAME` or `NAME=VERSION`."""
    run: Annotated[list[v.Words], FREE] = []
    """Shell commands that run as root after `apt`, and before pi is added. They cannot see the workspace."""
    env: Annotated[dict[v.Variable, v.Line], FREE] = {}
    """Variables of the image. Each value is a single line, and nothing in it is expanded."""
    path: Annotated[list[v.PathEntry], FREE] = []
    """Folders to put at the front of `PATH`."""
    ca_certificates: list[v.Words] | None = None
    """PEM files of certificate authorities to trust. By default, those in `NODE_EXTRA_CA_CERTS` and `SSL_CERT_FILE`."""

    @property
    def has_browser(self) -> bool:
        return any(each.partition("=")[0] == "chromium" for each in self.apt)


class Expect(Table):
    tools: list[v.Words] = []
    """Tools that pi must load from this package."""
    commands: list[v.Words] = []
    """Commands that pi must load from it. Prompt templates count as commands."""
    skills: list[v.Words] = []
    """Skills that pi must load from it."""
    flags: list[v.Words] = []
    """Command-line flags that it must register."""
    extensions: list[v.Words] = []
    """Extension files that pi must load. With `register = false`, files that must exist."""
    programs: list[v.Words] = []
    """Programs that must be on `PATH`."""


class Package(Table):
    """One pi package, installed at `/opt/NAME`. A name has only `a-z`, `0-9`, `.`, `_` and `-`."""

    source: v.SourceText
    """Where the package comes from: [npm, git or a folder](config.md#sources)."""
    path: v.InnerPath | None = None
    """The package's folder, or a single extension file, inside the source."""
    extensions: list[v.Words] | None = None
    """pi's own filter for the package's extensions. `[]` loads none."""
    skills: list[v.Words] | None = None
    """The same filter for skills."""
    prompts: list[v.Words] | None = None
    """The same filter for prompt templates."""
    themes: list[v.Words] | None = None
    """The same filter for themes."""
    expect: Expect = Field(default_factory=Expect)
    scripts: bool = False
    """Whether npm install scripts may run. They run after `image.apt` and `image.run`."""
    link: v.Link = False
    """`true`, or names such as `["todo", "git-*"]`: [link](volume.md#links) these extensions instead of registering."""
    register_: bool = Field(default=True, alias="register")  # pydantic's models have a `register` of their own
    """With `false`, the files are installed, but pi is not told about them."""
    bin: list[v.ProgramPath] = []
    """Files in the source to put on `PATH`, such as `["bin/pi-task"]`, or under another name as `"NAME=PATH"`."""
    writable: list[v.WritablePath] = []
    """Paths in the source that the package [writes to](config.md#writable-paths). End a folder with `/`."""
    dev: bool = False
    """With `true`, pi loads a folder source [in place](config.md#developing-a-package), and sees your edits."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.link and self.filters:
            raise ValueError("has both link and filters. A linked package has no entry in packages[] to filter")
        if self.link == []:
            raise ValueError("links nothing. List an extension file in link, or remove link")
        loaded = self.expect.model_dump(exclude={"programs", "extensions"}, exclude_defaults=True)
        if not self.register_ and (self.link or self.filters or loaded):
            what = "link" if self.link else next(iter(self.filters), None) or f"expect.{next(iter(loaded))}"
            raise ValueError(f"has both register = false and {what}. pi loads nothing from such a package")
        if self.dev and not isinstance(self.origin, Folder):
            raise ValueError("has dev = true, which needs a ./folder as its source")
        if self.dev and (self.scripts or self.writable):
            raise ValueError("has dev = true, so nothing is installed, and neither scripts nor writable applies")
        places = [f"{path.rstrip('/')}/" for path in self.writable]
        if any(one.startswith(other) for one, other in permutations(places, 2)):
            raise ValueError("has a path in writable twice, or inside another")
        return self

    @property
    def programs(self) -> dict[str, str]:
        """The path of each program in the source, by its name on PATH."""
        return dict(map(v.name_and_path, self.bin))

    @property
    def origin(self) -> Source:
        return parse_source(self.source)

    @property
    def filters(self) -> dict[str, list[str]]:
        return self.model_dump(include=set(FILTERS), exclude_none=True)

    def entry(self, root: str) -> str:
        """The path to register, for a package vendored at `root`."""
        return root if self.path in (None, ".") else f"{root}/{self.path}"


class BoxTable(Table):
    """The container."""

    volume: v.VolumeName | None = None
    """The name of the home volume. By default each workspace has its own."""
    network: v.NetworkName = "bridge"
    """`"bridge"`, `"host"`, `"none"`, or the name of a Docker network."""
    env: Annotated[dict[v.Variable, v.VariableValue], FREE] = {}
    """Variables that are stored in the container. Do not put secrets here."""
    pass_env: list[v.Variable] = []
    """Variables that are passed from your shell to each command, and not stored in the box. Use this for API keys."""
    mounts: list[v.MountText] = []
    """`SOURCE:TARGET`, optionally with `:ro`. A source is a path (`/a`, `./a`, `~/a`) or a volume's name."""
    env_file: v.Words | None = None
    """A `.env` file whose values each command gets. The file itself is hidden. `pass_env` takes priority."""
    ports: list[v.PortPair] = []
    """[Ports](desktop.md#ports) of the box to reach from your machine, as `PORT` or `"HOST_PORT:BOX_PORT"`."""
    host_ports: list[v.PortPair] = []
    """[Ports](desktop.md#ports) of your machine to reach from the box, in the same form."""
    private: Annotated[list[v.PrivatePath], FREE] = []
    """Folders of which each box has [its own copy](config.md#private-folders), such as `"**/node_modules"`."""
    hide: list[v.WorkspacePath] = []
    """Untracked workspace paths that the box [cannot read](seal.md#hiding-files)."""
    on_create: Annotated[list[v.Words], FREE] = []
    """Commands that run [once in each new container](config.md#commands-for-a-new-container)."""
    memory: Annotated[v.Memory | None, FREE] = None
    """A memory limit, such as `"8g"`."""
    cpus: Annotated[v.Cpus | None, FREE] = None
    """A limit on CPU cores, such as `1.5`."""
    shm: Annotated[v.Memory, FREE] = "1g"
    """The size of `/dev/shm`, which browsers need. Only what is stored there takes up memory."""
    pids: Annotated[v.ProcessLimit, FREE] = 4096
    """The most processes and threads that may exist in the box at one time."""
    gpus: v.Gpus | None = None
    """`"all"`, a number, or `"device=0,1"`."""
    docker: bool = False
    """With `true`, the box has [its own Docker](services.md#docker-in-a-box), also for testcontainers."""
    clipboard: bool = False
    """With `true`, the box can [read an image](desktop.md), never text, from your clipboard."""
    open_urls: bool | None = None
    """Whether the box can [open your browser](desktop.md). By default it can, unless its network is restricted."""
    snapshots: bool = True
    """With `false`, pi takes no [checkpoints](checkpoints.md), so its work cannot be undone."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        published, reached = (list(map(parse_ports, each)) for each in (self.ports, self.host_ports))
        # A port has one listener, and a pair that is in both would be a loop.
        on_host, in_box = [pair.host for pair in published], [pair.box for pair in reached]
        on_host += {pair.host for pair in reached}
        in_box += {pair.box for pair in published}
        if twice := [port for ports in (on_host, in_box) for port, count in Counter(ports).items() if count > 1]:
            raise ValueError(f"has the port {twice[0]} twice in ports and host_ports")
        if any(f"{one}/".startswith(f"{other}/") for one, other in permutations(self.private, 2)):
            raise ValueError("has a path in private twice, or inside another")
        return self


class Service(Table):
    """A container that starts and stops with the box, and shares its `localhost`."""

    image: v.ImageName | None = None
    """The image to run. By default, the box's own image, with its user, home and workspace."""
    run: v.Words | None = None
    """The command. It is required without `image`."""
    env: dict[v.ServiceVariable, v.VariableValue] = {}
    """Variables that are stored in the service's container."""
    data: v.ContainerFolder | None = None
    """A folder in the service whose files are kept on a volume. By default, the one that its image declares."""
    ready: v.Words | None = None
    """A command that runs in the service, and succeeds once the service is ready. `up` waits for that."""
    stop_timeout: v.StopTime | None = None
    """How long it may take to stop, before it is killed. By default `"2m"`, or `"10s"` if it has nothing to save."""

    @model_validator(mode="after")
    def _has_a_command(self) -> Self:
        if not self.image and not self.run:
            raise ValueError("needs an image, or a command in run")
        return self


class Price(Table):
    """[What a model costs](spending.md#prices), in US dollars for a million tokens. NAME is the model's id."""

    input: v.Dollars
    """The price of input."""
    output: v.Dollars
    """The price of output, including reasoning."""
    cache_read: v.Dollars | None = None
    """The price of input that is read from the provider's cache. By default, that of `input`."""
    cache_write: v.Dollars | None = None
    """The price of input that is written to that cache. By default, 1.25 times that of `input`."""


class Provider(Table):
    """A model provider whose API key or login [stays outside the box](credentials.md)."""

    key_env: v.Variable | None = None
    """The variable with the key, in your shell or in `box.env_file`. By default, the provider's usual one."""
    login: bool = False
    """With `true`, the gateway uses the subscription from [`pibox login`](credentials.md#subscriptions), not a key."""
    url: v.ProviderUrl | None = None
    """The address of the API. pibox knows it for [most providers](credentials.md#providers)."""
    header: v.Header | None = None
    """The header that gets the key, such as `"api-key"`, for a provider that takes no bearer token."""
    prices: Annotated[dict[v.Words, Price], Field(max_length=PRICE_LIMIT)] = {}

    def problem(self, name: str) -> str:
        """Returns why this table does not work for the provider, as the rest of a sentence about seal.providers."""
        known = providers.sealable().get(name, {})
        if reason := providers.unsealable().get(name):
            return f"has {name}, which cannot be sealed, because {reason}. Add its hosts to seal.allow instead"
        if self.login and name not in providers.LOGINS:
            return f"has login = true for {name}. pibox keeps the logins of anthropic, and of openai-codex for ChatGPT"
        if self.login and (other := next((key for key in ("key_env", "url", "header") if getattr(self, key)), "")):
            return f"has both login and {other} for {name}. A login goes only to its provider's own address"
        if name == "openai-codex" and not self.login:
            return "needs login = true for openai-codex, which has no API keys"
        if not (self.url or known) and (near := difflib.get_close_matches(name, providers.sealable(), 1, 0.8)):
            return f"needs a url for {name}, because pibox does not know its address. Did you mean {near[0]}?"
        if not (self.url or "url" in known):
            example = f', such as "{known["example"]}"' if known else ", because pibox does not know its address"
            return f"needs a url for {name}{example}"
        return "" if self.login or self.key_env or providers.usual_variable(name) else f"needs a key_env for {name}"


class GitRepository(Table):
    """A repository that git can use [with the token outside the box](credentials.md#git). NAME is `"HOST/PATH"`."""

    token_env: v.TokenVariable
    """The variable with the token, in your shell or in `box.env_file`."""
    push: bool = False
    """With `true`, the box can push too."""
    user: v.GitUser = "x-access-token"
    """The user name that is sent with the token. GitHub, GitLab and Gitea accept the default."""


class Seal(Table):
    """With this table, even an empty one, the box has [no network](seal.md) except what it allows."""

    allow: list[v.Allowed] = []
    """The [hosts](seal.md#allowing-hosts) that the box may connect to."""
    open: bool = False
    """With `true`, the box [keeps its network](credentials.md#with-an-open-network). Only credentials stay outside."""
    max_cost: v.Dollars | None = None
    """The most that the workspace's boxes and runs together may [spend in a day](spending.md), in US dollars."""
    proxy: v.ProxyUrl | None = None
    """An HTTP [proxy](seal.md#behind-a-proxy) through which the gateway connects."""
    proxy_login_env: v.Variable | None = None
    """The variable with that proxy's `USER:PASSWORD`, in your shell or in `box.env_file`."""
    no_proxy: list[v.HostPattern] = []
    """Hosts to which the gateway connects directly, in the same form as in `allow`."""
    providers: dict[v.ProviderName, Provider] = {}
    git: Annotated[dict[v.Repository, GitRepository], Field(max_length=REPOSITORY_LIMIT)] = {}

    @field_validator("providers")
    @classmethod
    def _complete(cls, given: dict[str, Provider]) -> dict[str, Provider]:
        for name, provider in given.items():
            if problem := provider.problem(name):
                raise ValueError(problem)
        return given


class Ssh(Table):
    """What the box gets of [your SSH setup](ssh.md)."""

    keys: Literal["none", "agent", "mount"] = "none"
    """`"none"`, `"agent"` for your SSH agent, or `"mount"` for your whole SSH folder with its private keys."""
    dir: v.Words = "~/.ssh"
    """Your SSH folder. It must be outside the workspace."""
    include: list[v.Words] = []
    """More ssh config files, which are read before the folder's `config`."""
    host_access: bool = False
    """Adds the aliases `host` and `mac`, which [connect to your machine](ssh.md#from-the-box-to-your-machine)."""
    host_user: v.UserName | None = None
    """The user for those aliases. By default, you."""
    host_port: v.Port = 22
    """The port for those aliases."""
    control_persist: v.SshTime = "4h"
    """How long an idle connection stays open."""

    @property
    def is_used(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True))


class Host(Table):
    """Another machine, for [`--host NAME`](hosts.md)."""

    ssh: v.Destination | None = None
    """An ssh alias, `user@host` or `ssh://user@host:port`. By default, the table's name."""
    ssh_config: v.Words | None = None
    """A file for `ssh -F`. It must be outside the workspace."""
    native: bool = False
    """With `true`, pi is installed there [without a container](hosts.md#without-a-container)."""
    workspace: v.HostFolder | None = None
    """The folder in which pi works there. By default, the project's name under `~/pibox-workspaces/`."""


class ClusterTable(Table):
    """A Kubernetes cluster, for [`--cluster NAME`](clusters.md)."""

    context: v.Context
    """A context of your own kubeconfig."""
    namespace: v.ObjectName
    """The only namespace that pibox works in. It must exist."""
    image: v.ImageRepository = ""
    """Where to push the image, without a tag. It is required, unless `image.from` is set."""
    name: v.PodBoxName = ""
    """[The box's name](clusters.md#the-boxs-name). By default, from the folder's name and your git email."""
    platform: v.Platform = ""
    """The nodes' platform, such as `"linux/amd64"`. By default, that of your own engine."""
    pull_secret: v.ObjectName = ""
    """The Secret with which the nodes log in to the registry."""
    storage: v.Quantity = "10Gi"
    """The size of each new claim."""
    storage_class: v.ObjectName = ""
    """The storage class of each new claim. By default, the cluster's own default."""
    start_timeout: v.Seconds = 120
    """The seconds for which a pod may be stuck, for example waiting for a node, before that is an error."""


class CheckTable(Table):
    """A check of your own, which `pibox verify` runs. It has one of `jq`, `run` and `tool`."""

    name: v.Words
    """The name that `verify` shows."""
    jq: v.JqProgram | None = None
    """A jq program that must give exactly one `true` for `settings.json`."""
    run: v.Words | None = None
    """A bash command that must exit with 0 within 120 s. It runs in the workspace, without `pass_env` values."""
    tool: v.Words | None = None
    """A tool that [pi really calls](verify.md#a-real-turn), in `verify --turn` and in `upgrade`."""
    input: dict[str, v.JsonValue] = {}
    """The arguments for that tool."""
    contains: v.Words | None = None
    """Text that the tool's result must contain. Without it, the call must not be an error."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.jq, self.run, self.tool].count(None) != 2:
            raise ValueError("needs exactly one of jq, run and tool")
        if not self.tool and (self.input or self.contains):
            raise ValueError(f"has {'input' if self.input else 'contains'}, which only a check with a tool can have")
        return self


class Config(Table):
    pi: Annotated[Pi, FREE] = Field(default_factory=Pi)
    image: ImageTable = Field(default_factory=ImageTable)
    tools: Annotated[dict[v.ToolName, v.ToolVersion], FREE, Field(max_length=TOOL_LIMIT)] = {}
    """[Programs from conda-forge](config.md#tools), each with its version: `go = "1.25"`, or `uv = "*"` for any."""
    packages: Annotated[dict[v.PackageName, Package], FREE, Field(max_length=PACKAGE_LIMIT)] = {}
    settings: Annotated[dict[v.SettingName, v.JsonValue], FREE] = {}
    """[Defaults](volume.md#defaults) for pi's `settings.json`, with any key except `packages`. Your own edits win."""
    files: Annotated[dict[v.HomePath, v.Words], FREE] = {}
    """[Default files](config.md#default-files) in the home directory: each path there, with its source."""
    box: BoxTable = Field(default_factory=BoxTable)
    services: Annotated[dict[v.ServiceName, Service], FREE, Field(max_length=SERVICE_LIMIT)] = {}
    seal: Seal | None = None
    ssh: Ssh = Field(default_factory=Ssh)
    hosts: dict[v.HostName, Host] = {}
    clusters: dict[v.ClusterName, ClusterTable] = {}
    checks: Annotated[list[CheckTable], FREE, Field(max_length=CHECK_LIMIT)] = []

    @property
    def is_confined(self) -> bool:
        """Whether the config restricts the box. A network of the user's own may be one that leads nowhere."""
        return self.seal is not None or bool(self.box.hide) or self.box.network not in OPEN_NETWORKS

    @property
    def opens_urls(self) -> bool:
        """An address can carry data, so the user's browser would be a way around a seal."""
        is_open = self.seal is None and self.box.network in OPEN_NETWORKS
        return is_open if self.box.open_urls is None else self.box.open_urls

    @property
    def needs_container(self) -> list[str]:
        """The path of a key that a native install could only ignore, although it is there to restrict pi."""
        if self.seal:
            return ["seal"]
        return ["box", "hide"] if self.box.hide else ["box", "network"] if self.box.network == "none" else []

    @property
    def expectations(self) -> dict[str, dict[str, list[str]]]:
        """Each package's `expect`. It is part of a build's identity, because a build is checked against it."""
        return {name: package.expect.model_dump() for name, package in self.packages.items()}

    @property
    def box_network(self) -> str:
        """The network that the box itself is on. Unless a seal is open, only its gateway is on box.network."""
        return "none" if self.seal and not self.seal.open else self.box.network

    @model_validator(mode="before")
    @classmethod
    def _with_docker_tools(cls, given: Any) -> Any:
        if value_at(given, ("box", "docker")) is True and isinstance(tools := given.get("tools", {}), dict):
            return {**given, "tools": DOCKER_TOOLS | tools}
        return given

    @field_validator("services")
    @classmethod
    def _docker_has_its_name(cls, services: dict[str, Service], others: ValidationInfo) -> dict[str, Service]:
        if DOCKER in services and "box" in others.data and others.data["box"].docker:
            raise ValueError(f"has {DOCKER}, which is the name of the service for box.docker. Choose another name")
        return services

    @field_validator("packages")
    @classmethod
    def _one_program_a_name(cls, packages: dict[str, Package]) -> dict[str, Package]:
        names = Counter(v.name_and_path(path)[0] for package in packages.values() for path in package.bin)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"has two programs named {twice[0]} in bin")
        return packages


def keys_of(table: type[Table]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in table.model_fields.items()}
