"""The workloads. Each is `async def name(system, *arguments)`, and returns its figures by name."""
