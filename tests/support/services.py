"""A real PostgreSQL for [services], from a registry. The benchmark uses the same image."""

from devtools.postgres import postgres_image, postgres_service
from tests.support.project import docker

__all__ = ["postgres_image", "postgres_in", "postgres_service"]


def postgres_in(registry):
    """Returns the name of the image in this registry. The engine has no image of that name, so pibox must pull it."""
    name = f"{registry}/library/postgres:17"
    docker("tag", postgres_image(), name)
    docker("push", name)
    docker("rmi", name)
    return name
