"""An agent of the OpenAI Agents SDK survives a kill. Its model is scripted."""

from kit import example

assert example("openai_agent").endswith("Refunds paid: 1\n")
