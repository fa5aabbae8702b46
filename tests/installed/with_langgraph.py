"""A LangChain agent survives a kill. Its model is scripted."""

from kit import example

assert example("langgraph_refund").endswith("Refunds paid: 1\n")
