"""What `doctor` and `health` say of a database whose encryption is not complete."""

from perdure.core.operations import Reason
from perdure_storage.store import Store

PLAIN = Reason("unencrypted", "Data from before the database had keys is not encrypted. Run `perdure rekey`.")
UNFINISHED = Reason(
    "rekey_unfinished",
    "A rekey has not finished, so the older keys are still needed. If none is running, run `perdure rekey`.",
)


async def shortfalls(store: Store) -> list[Reason]:
    found = await store.encryption()
    return [] if found is None else [PLAIN] if found.plain else [UNFINISHED] if found.older else []
