"""Moving a SQLite database to PostgreSQL."""

import os

from msgspec import Struct

from perdure_storage.connect import require_driver
from perdure_storage.errors import StorageError
from perdure_storage.postgres.address import Address, is_address
from perdure_storage.sqlite.departure import Departure


class Copied(Struct, frozen=True):
    """A finished copy. `target` has no password, and `rows` counts what each table there holds."""

    source: str
    target: str
    rows: dict[str, int]

    @property
    def runs(self) -> int:
        return self.rows["runs"]


async def copy(source: str | os.PathLike[str], url: str) -> Copied:
    """Move every run of a SQLite file that no runtime is using to an empty PostgreSQL schema.

    It takes three commits. The rows arrive, verified, in a schema that no runtime will open.
    The file is sealed. The schema is opened. So wherever the copy is killed, at most one of
    the two can be used, and the same copy, run again, finishes the move.
    """
    if is_address(os.fspath(source)) or not is_address(url):
        raise StorageError("A copy goes from a SQLite file to a postgresql:// URL. Give the file first.")
    require_driver()
    from perdure_storage.postgres.arrival import Arrival

    address = Address(url)
    async with Departure.opening(source) as departure:
        moved = await departure.moved()
        async with Arrival.opening(address) as arrival:
            if moved is None:
                move_id = os.urandom(16).hex()
                await arrival.receive(departure.name, move_id, departure.tables())
                await departure.seal(str(address), move_id)
            elif (move_id := moved.id) != await arrival.move_id():
                raise StorageError(
                    f"The runs of {departure.path} were copied to {moved.to} already, and {address}"
                    " does not hold that copy. They cannot go on in two places."
                )
            return Copied(departure.path, str(address), await arrival.admit())
