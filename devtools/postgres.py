"""A real PostgreSQL as a service image. Like the official one, it starts as root and drops to its own user."""

import hashlib
import tempfile
from pathlib import Path

from pibox.core import process
from pibox.image.bootstrap import NAME
from pibox.system import conda
from pibox.system.engine import engine_on
from pibox.system.machine import HERE

DATA = "/var/lib/postgresql/data"
PREFIX = "/usr/local/pgsql"
DOCKERFILE = f"""FROM {NAME}
COPY pgsql {PREFIX}
COPY docker-entrypoint.sh /usr/local/bin/
RUN chmod 755 /usr/local/bin/docker-entrypoint.sh && useradd --system --uid 999 --create-home postgres \\
    && install -d -o postgres -g postgres -m 1777 {DATA}
ENV PATH=$PATH:{PREFIX}/bin PGDATA={DATA}
VOLUME {DATA}
STOPSIGNAL SIGINT
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["postgres"]
"""
# The official image, too, sets a new database up with a server that answers only on its socket.
ENTRYPOINT = """#!/bin/sh -e
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
    chmod 700 "$PGDATA"
    find "$PGDATA" ! -user postgres -exec chown postgres {} +
    exec setpriv --reuid=postgres --regid=postgres --init-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    [ -n "$POSTGRES_PASSWORD" ] || { echo "Error: superuser password is not specified." >&2; exit 1; }
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --no-sync --auth=trust --username=postgres --pwfile=/tmp/password
    pg_ctl --wait --options="-c listen_addresses=''" start
    sleep 0.5
    pg_ctl --wait --mode=fast stop
fi
exec "$@"
"""


def postgres_image() -> str:
    """Returns the image's tag on the engine, which keeps it from run to run."""
    tag = f"test-postgres:{hashlib.sha256((DOCKERFILE + ENTRYPOINT).encode()).hexdigest()[:12]}"
    if engine_on(HERE).run("image", "inspect", tag, check=False).status:
        with tempfile.TemporaryDirectory() as folder:
            conda.install(programs := Path(folder, "pgsql"), PREFIX, "postgresql=17")
            trim = "rm -rf include share/doc share/man conda-meta lib/*.a; chmod -R go=rX ."
            process.run(["sh", "-c", trim], cwd=programs, timeout=120)
            Path(folder, "Dockerfile").write_text(DOCKERFILE)
            Path(folder, "docker-entrypoint.sh").write_text(ENTRYPOINT)
            engine_on(HERE).run("build", f"--tag={tag}", folder, timeout=900)
    return tag


def postgres_service(image: str, name: str = "db") -> str:
    """Returns the table for pibox.toml. The user `postgres` needs no password on localhost:5432."""
    return f"""[services.{name}]
image = "{image}"
env = {{ POSTGRES_PASSWORD = "dev" }}
data = "{DATA}"
ready = "pg_isready"
"""
