"""Raven's gateway as an adapter, a pull channel and a pull agent of the service. It never imports Django.

Only `internals` knows Raven. The rest talks to it through `host.Host`.
"""
