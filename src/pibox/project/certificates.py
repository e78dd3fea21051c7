"""The private certificate authorities that builds and boxes must trust."""

import re
from pathlib import Path

from pibox.core import inputs
from pibox.core.files import read_limited
from pibox.project.approved import ApprovedProject

SIZE_LIMIT = 16  # MiB
VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def default_files() -> list[Path]:
    return [Path(file).absolute() for file in map(inputs.variable, VARIABLES) if file]


def bundle(project: ApprovedProject) -> bytes:
    """Returns the certificates in one PEM file. A private key in any of the files is left out."""
    named = project.config.image.ca_certificates
    found = [block for file in default_files() for block in blocks_in(file)] if named is None else []
    for index, name in enumerate(named or []):
        file = project.host_path(name)
        if not (blocks := blocks_in(file)):
            problem = "holds no PEM certificate" if file.is_file() else "is not a file"
            raise project.refusal(["image", "ca_certificates", index], f"names {file}, which {problem}")
        found += blocks
    return b"".join(dict.fromkeys(found))


def blocks_in(file: Path) -> list[bytes]:
    blocks = CERTIFICATE.findall(read_limited(inputs.watch(file), SIZE_LIMIT, "config") or b"")
    return [b"".join(line.strip() + b"\n" for line in block.splitlines() if line.strip()) for block in blocks]
