"""Every key of pibox.toml. A key needs the user's approval unless it is marked FREE."""

import posixpath
from collections import Counter
from itertools import permutations
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.fields import FieldInfo

from pibox.project.config import providers
from pibox.project.config import values as v
from pibox.project.config.ports import parse_ports
from pibox.project.config.sources import Folder, Source, parse_source

FREE = "stays inside the container"
PACKAGE_LIMIT = 200
FILTERS = ("extensions", "skills", "prompts", "themes")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True, serialize_by_alias=True)


class Pi(Table):
    version: v.VersionRange = "latest"


class Image(Table):
    base: Annotated[v.ImageName, FREE] = "node:24-trixie-slim"
    from_: Annotated[v.ImageOrNone, FREE, Field(alias="from")] = ""
    network: v.NetworkName = "default"
    apt: Annotated[list[v.AptPackage], FREE] = []
    run: Annotated[list[v.Words], FREE] = []
    env: Annotated[dict[v.Variable, v.Line], FREE] = {}
    path: Annotated[list[v.PathEntry], FREE] = []
    ca_certificates: list[v.Words] | None = None


class Expect(Table):
    tools: list[v.Words] = []
    commands: list[v.Words] = []
    skills: list[v.Words] = []
    flags: list[v.Words] = []
    extensions: list[v.Words] = []
    programs: list[v.Words] = []


class Package(Table):
    source: v.SourceText
    path: v.InnerPath | None = None
    extensions: list[v.Words] | None = None
    skills: list[v.Words] | None = None
    prompts: list[v.Words] | None = None
    themes: list[v.Words] | None = None
    expect: Expect = Field(default_factory=Expect)
    scripts: bool = False
    link: v.Link = False
    register_: bool = Field(default=True, alias="register")  # pydantic's models have a `register` of their own
    bin: list[v.ProgramPath] = []
    writable: list[v.WritablePath] = []
    dev: bool = False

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
        """The path of each in the source, by its name on PATH."""
        return {posixpath.basename(path): path for path in self.bin}

    @property
    def origin(self) -> Source:
        return parse_source(self.source)

    @property
    def filters(self) -> dict[str, list[str]]:
        return self.model_dump(include=set(FILTERS), exclude_none=True)

    def entry(self, root: str) -> str:
        """The path to register, for a package vendored at `root`."""
        return root if self.path in (None, ".") else f"{root}/{self.path}"


class Box(Table):
    volume: v.VolumeName | None = None
    network: v.NetworkName = "bridge"
    env: Annotated[dict[v.Variable, v.Text], FREE] = {}
    pass_env: list[v.Variable] = []
    mounts: list[v.MountText] = []
    env_file: v.Words | None = None
    ports: list[v.PortPair] = []
    host_ports: list[v.PortPair] = []
    private: Annotated[list[v.WorkspacePath], FREE] = []
    hide: list[v.WorkspacePath] = []
    on_create: Annotated[list[v.Words], FREE] = []
    memory: Annotated[v.Memory | None, FREE] = None
    cpus: Annotated[v.Cpus | None, FREE] = None
    gpus: v.Gpus | None = None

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


class Provider(Table):
    key_env: v.Variable | None = None  # the provider's usual one, unless given
    url: v.ProviderUrl | None = None


class Seal(Table):
    allow: list[v.Allowed] = []
    providers: dict[v.ProviderName, Provider] = {}

    @field_validator("providers")
    @classmethod
    def _complete(cls, given: dict[str, Provider]) -> dict[str, Provider]:
        for name, provider in given.items():
            if not provider.url and name not in providers.sealable():
                raise ValueError(f"needs a url for {name}. Only {', '.join(providers.sealable())} have one by default")
            if not provider.key_env and name not in providers.key_variables():
                raise ValueError(f"needs a key_env for {name}")
        return given


class Ssh(Table):
    keys: Literal["none", "agent", "mount"] = "none"
    dir: v.Words = "~/.ssh"
    include: list[v.Words] = []
    host_access: bool = False
    host_user: v.UserName | None = None
    host_port: v.Port = 22
    control_persist: v.Duration = "4h"

    @property
    def is_used(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True))


class Host(Table):
    ssh: v.Destination | None = None  # the table's own name, unless given
    ssh_config: v.Words | None = None
    native: bool = False
    workspace: v.HostFolder | None = None


class Check(Table):
    name: v.Words
    jq: v.JqProgram | None = None
    run: v.Words | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.jq is None) == (self.run is None):
            raise ValueError("needs either jq or run, and not both")
        return self


class Config(Table):
    pi: Annotated[Pi, FREE] = Field(default_factory=Pi)
    image: Image = Field(default_factory=Image)
    packages: Annotated[dict[v.PackageName, Package], FREE, Field(max_length=PACKAGE_LIMIT)] = {}
    settings: Annotated[dict[v.SettingName, v.JsonValue], FREE] = {}
    files: Annotated[dict[v.HomePath, v.Words], FREE] = {}
    box: Box = Field(default_factory=Box)
    seal: Seal | None = None
    ssh: Ssh = Field(default_factory=Ssh)
    hosts: dict[v.HostName, Host] = {}
    checks: Annotated[list[Check], FREE] = []

    @property
    def is_confined(self) -> bool:
        """Whether the box is to be kept from something that a build, or a native install, could reach."""
        return self.seal is not None or bool(self.box.hide)

    @field_validator("packages")
    @classmethod
    def _one_program_a_name(cls, packages: dict[str, Package]) -> dict[str, Package]:
        names = Counter(posixpath.basename(path) for package in packages.values() for path in package.bin)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"has two programs named {twice[0]} in bin")
        return packages


def keys_of(table: type[Table]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in table.model_fields.items()}
