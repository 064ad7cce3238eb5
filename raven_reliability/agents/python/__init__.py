"""A user's function as the agent, in a process apart from the worker, which holds its leases.

In the worker, `runner` is the kind, `pool` chooses a process, `process` talks to one and `launch` starts it.
What it starts is `__main__`: a `keeper`, and under it the agent's process, with `calls` and their `endings`.
The function gets a `run`, whose `drafts`, `inbox` and `files` use the `line`. The worker's `transfers` serve the last.
`wire` is what the two sides say. Import nothing here: every one of those processes would pay for it.
"""
