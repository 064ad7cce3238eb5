"""A chat-completions server as the agent.

`runner` decides what a failure means, and `asking` shows and steers one run's calls. `server` makes a call, `stream`
and `wire` read its answer, and `words` keeps the part of a growing answer that may be shown.
`showing` puts files into a request, and `images` takes them out of an answer.
"""
