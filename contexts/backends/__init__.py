"""The places where `ContextBank` keeps pages: memory and Postgres. Another server is `contexts.remote.server`."""
