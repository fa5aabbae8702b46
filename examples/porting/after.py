"""Handles a support ticket. before.py is plain Python, and after.py is the same code made durable."""

import json

import services
from openai import AsyncOpenAI
from sqlalchemy import text

from perdure import current_context, tool, workflow
from perdure.adapters.providers import http_client
from perdure.sql import transaction

client = AsyncOpenAI(http_client=http_client())

INSTRUCTIONS = "You answer support tickets. Refund what came broken."
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}, "cents": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": PARAMETERS}}]


@tool(effect="read")
async def fetch_ticket(ticket_id: str) -> services.Ticket:
    return await services.get_ticket(ticket_id)


@tool
async def refund(order_id: str, cents: int) -> str:
    await services.post("bank", f"refund {cents} cents on {order_id}")
    return "refunded"


@transaction(services.engine)
async def save_reply(connection, ticket_id: str, reply: str) -> None:
    await services.create_tables(connection)
    row = {"ticket_id": ticket_id, "reply": reply}
    await connection.execute(text("INSERT INTO replies VALUES (:ticket_id, :reply)"), row)


@tool(not_applied=ConnectionRefusedError)
async def send_email(to: str, body: str) -> None:
    await services.post("mail", f"{to}, {body}")


@workflow
async def handle(ticket_id: str) -> str:
    ticket = await fetch_ticket(ticket_id)
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": ticket.text}]
    while True:
        completion = await client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            break
        messages.append(reply)
        for call in reply.tool_calls:
            outcome = await refund(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": outcome})
    await save_reply(ticket_id, reply.content)
    await send_email(ticket.sender, reply.content)
    await current_context().sleep(24 * 3600)
    await send_email(ticket.sender, "Did that settle it?")
    return reply.content
