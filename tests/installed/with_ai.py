"""A `ModelAgent` and an agent of pydantic-ai's own each pay a refund once. Their models are scripted."""

from kit import example

assert example("support_chat").endswith("Refunds paid: [('o-17', 8900)]\n")
assert example("pydantic_agent").endswith("Refunds paid: 1\n")
