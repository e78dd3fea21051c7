"""A limit on how deeply parsed data is nested. The libraries that walk it would each fail in a way of their own."""

DEPTH_LIMIT = 100


def require_shallow(data: object, depth: int = 0) -> None:
    """Raises RecursionError, as a parser does for still deeper data."""
    if depth > DEPTH_LIMIT:
        raise RecursionError
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        if isinstance(item, dict | list):
            require_shallow(item, depth + 1)
