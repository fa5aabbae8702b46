"""The application as a whole: a runtime with all the agents, and how a job is started on it."""

from perdure import Runtime
from soak import frameworks, programs

AGENTS = [
    *(programs.steps, programs.plain, programs.queued, programs.family, programs.child, programs.tick),
    *(frameworks.on_langgraph, frameworks.on_agents_sdk, frameworks.on_pydantic_ai),
]


def worker_runtime(database, journal, keys):
    return Runtime(database, agents=AGENTS, notify=programs.notifier, deps=journal, keys=keys)


async def start(runtime, job):
    """By the agent's name, so that a client can do it too."""
    match job.agent:
        case "langgraph":
            state = {"input": {"messages": [{"role": "user", "content": job.prompt}]}}
        case "openai-agents":
            state = {"input": job.prompt}
        case _:
            state = {"prompt": job.prompt}
    return await runtime.start(job.agent, state, run_id=job.run_id, tags=job.tags)
