"""A write to the application's own database that commits exactly once. Needs the extra `sql`."""

try:
    import sqlalchemy.ext.asyncio  # noqa: F401
except ImportError as error:
    raise ImportError(
        "perdure.sql needs SQLAlchemy 2, which comes with the extra `sql`."
        ' In Perdure\'s folder, run: pip install ".[sql]"',
        name=error.name,
    ) from error

from perdure.sql.decorator import transaction

__all__ = ["transaction"]
