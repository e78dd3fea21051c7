"""A native install as a target."""

from typing import NamedTuple

from pibox.targets.survey import Facts

# Until the workspace exists on a host, commands start at home.
IN_FOLDER = ("sh", "-c", 'cd "$0" 2>/dev/null || cd; exec "$@"')


class Native(NamedTuple):
    facts: Facts
    generation: str  # its folder
    home: str
    agent: str
    workdir: str

    @classmethod
    def current(cls, facts: Facts, workdir: str) -> "Native":
        return cls(facts, f"{facts.native_root}/current", facts.home, facts.agent, workdir)

    @property
    def uid(self) -> int:
        return self.facts.uid

    @property
    def gid(self) -> int:
        return self.facts.gid

    def entry(self) -> list[str]:
        """On its machine, what follows it runs with the install's pi and the user's whole environment."""
        return [*IN_FOLDER, self.workdir, f"{self.generation}/enter"]

    def prefix(self) -> list[str]:
        """The same without the user's keys."""
        variables = {**self.facts.variables, "HOME": self.home, "PI_CODING_AGENT_DIR": self.agent}
        return ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *self.entry()]
