"""Stand-ins for a help desk, a bank, a mail server and the application's database, in the current folder."""

import functools
from dataclasses import dataclass

from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

engine = create_async_engine("sqlite+aiosqlite:///shop.db", poolclass=NullPool)


@dataclass
class Ticket:
    sender: str
    text: str


def transactional(function):
    """Call the function with an open transaction."""

    @functools.wraps(function)
    async def call(*arguments):
        async with engine.begin() as connection:
            return await function(connection, *arguments)

    return call


async def create_tables(connection):
    await connection.execute(text("CREATE TABLE IF NOT EXISTS replies (ticket_id TEXT, reply TEXT)"))


async def get_ticket(ticket_id: str) -> Ticket:
    return Ticket("ann@example.com", "The kettle of order o-17 came broken. It cost $25.")


async def post(service: str, request: str) -> None:
    """The services remove no duplicates."""
    with open("sent.txt", "a") as sent:
        print(f"{service}: {request}", file=sent)
