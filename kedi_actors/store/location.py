"""From the `store=` that a user wrote to its database."""

from pathlib import Path

from kedi_actors.errors import ProfileError
from kedi_actors.paths import real_path
from kedi_actors.store.database import Database
from kedi_actors.store.sqlite import Sqlite


def database_at(url: object) -> Database:
    """It doesn't connect yet. No error quotes the URL, which may hold a password."""
    scheme, _, rest = url.partition("://") if isinstance(url, str) else ("", "", "")
    if scheme == "sqlite" and rest[:1] == "/" and rest not in ("/", "/:memory:"):
        try:
            return Sqlite(real_path(Path(rest[1:]).expanduser()))
        except (RuntimeError, ValueError) as error:
            raise ProfileError(f"store has a path that can't be used: {error}") from None
    if scheme in ("postgresql", "postgres"):
        try:
            from kedi_actors.store.postgres import Postgres
        except ImportError as error:
            raise ProfileError(
                "A PostgreSQL store needs psycopg. Install kedi-actors[postgres]."
            ) from error
        return Postgres(str(url))
    raise ProfileError(
        'store must be "sqlite:///" and the path of a file, or a URL that begins "postgresql://".'
    )
