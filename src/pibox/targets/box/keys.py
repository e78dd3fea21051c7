"""The variables that the user's commands get. They are never stored in the container."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import open_real
from pibox.project import own_logins

log = logging.getLogger(__name__)
SIZE_LIMIT = 32 * 2**10
RESERVED = r"PATH|HOME|USER|LOGNAME|PIBOX_UID|PIBOX_GID"


class Keys(NamedTuple):
    pass_env: Sequence[str] = ()
    env_file: str | None = None  # its real path, as it was approved
    sealed: Sequence[str] = ()  # the variables whose values only the gateway gets
    replaced: Sequence[str] = ()  # the variables that the seal sets in the box
    stored: Sequence[Sequence[str]] = ()  # a sealed variable, and the provider whose key from `pibox login` it may get
    stored_in: str = ""

    def for_box(self) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the values from box.pass_env and from box.env_file. Any value that has a sealed key is left out."""
        filed, passed = self._from_file(), {name: os.environ[name] for name in self.pass_env if name in os.environ}
        secrets = [
            key for name in self.sealed for each in (os.environ, filed) if len(key := each.get(name, "").strip()) > 7
        ]
        for values in (passed, filed):
            for name, value in list(values.items()):
                if name in (*self.sealed, *self.replaced) or any(key in value for key in secrets):
                    del values[name]
        return passed, {name: value for name, value in filed.items() if name not in passed}

    def for_gateway(self) -> dict[str, str]:
        if self.sealed and self.env_file:
            inputs.watch(Path(self.env_file))
        filed = self._from_file() if self.sealed else {}
        logins = own_logins.read(Path(self.stored_in)) if self.stored else {}
        found = {name: logins[provider].key for name, provider in self.stored if provider in logins} | filed
        return {name: key for name in self.sealed if (key := (inputs.variable(name) or found.get(name, "")).strip())}

    def _from_file(self) -> dict[str, str]:
        if not self.env_file:
            return {}
        if not os.path.isfile(self.env_file):
            log.warning("box.env_file names %s, which is not a file.", self.env_file)
            return {}
        from dotenv.parser import parse_stream

        hint, values = "Correct the file, and run this again.", {}
        if os.path.getsize(self.env_file) > SIZE_LIMIT:
            raise BadInput("env-file", f"{self.env_file} is over the limit of 32 KiB.", hint)
        try:
            with open(open_real(Path(self.env_file)), encoding="utf-8-sig") as file:
                bindings = [each for each in parse_stream(file) if each.key or each.error]
        except UnicodeDecodeError:
            raise BadInput("env-file", f"{self.env_file} is not UTF-8 text.", "Save it as UTF-8.") from None
        for each in bindings:  # errors do not quote the line, which may be part of a key
            text = each.original.string
            place = f"{self.env_file}:{each.original.line + text[: -len(text.lstrip())].count(chr(10))}"
            if each.value is None or "\0" in each.value or not re.fullmatch(r"[A-Za-z_]\w*", each.key or "", re.ASCII):
                raise BadInput("env-file", f"{place} is not NAME=VALUE.", hint)
            if re.fullmatch(RESERVED, str(each.key)):
                log.warning("%s: %s is set by pibox, so this line is ignored.", place, each.key)
            else:
                values[str(each.key)] = each.value
        return values
