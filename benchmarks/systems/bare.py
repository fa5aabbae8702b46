"""Perdure's shape with no features: an actor and a step task for each run, and one shared fsync."""

import asyncio
import itertools
import json
import sqlite3
import time

import aiosqlite
import anyio
import msgspec
import probe


class State(msgspec.Struct):
    n: int = 0


class Queue:
    def __init__(self):
        self.items, self.arrival = [], None

    def put(self, item):
        self.items.append(item)
        if self.arrival:
            self.arrival.set()

    async def take_all(self):
        while not self.items:
            self.arrival = anyio.Event()
            await self.arrival.wait()
        items, self.items = self.items, []
        return items


class Batching(sqlite3.Connection):
    """Writes a whole batch in one hop to its thread."""

    rows = ()

    def commit(self):
        self.execute("BEGIN IMMEDIATE")
        for run, seq, *_ in Batching.rows:
            sql = "UPDATE runs SET seq = ?2 WHERE id = ?1 AND seq = ?2 - 1"
            assert self.execute(sql if seq > 1 else "INSERT INTO runs VALUES (?, ?)", (run, seq)).rowcount
        self.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", Batching.rows)
        super().commit()


async def write(db, commits):
    while batch := await commits.take_all():
        Batching.rows = [row for row, _ in batch]
        await db.commit()
        for _, done in batch:
            done.set()


async def step(orders, mailbox):
    decode, encode = msgspec.json.Decoder(State).decode, msgspec.json.Encoder().encode
    while True:
        [stored] = await orders.take_all()
        state = decode(stored)
        state.n = probe.count(state.n)
        mailbox.put(encode(state))


async def act(run, steps, commits):
    orders, mailbox, stored = Queue(), Queue(), b"{}"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(step, orders, mailbox)
        for seq in range(1, steps + 1):
            orders.put(stored)
            [stored], done = await mailbox.take_all(), anyio.Event()
            commits.put(((run, seq, time.time(), "step.completed", stored), done))
            await done.wait()
        tasks.cancel_scope.cancel()
    return json.loads(stored)["n"]


class System:
    async def open(self):
        db = await aiosqlite.connect("runs.db", isolation_level=None, factory=Batching)
        await probe.make_durable(db)
        await db.executescript(
            "CREATE TABLE runs (id INTEGER PRIMARY KEY, seq INT);"
            "CREATE TABLE events (run INT, seq INT, at REAL, kind TEXT, body BLOB, PRIMARY KEY (run, seq))"
            " WITHOUT ROWID"
        )
        self.commits, self.keys = Queue(), itertools.count()
        self.writer = asyncio.create_task(write(db, self.commits))

    async def run(self, kind, run_id, steps):
        return await act(next(self.keys), steps, self.commits)
