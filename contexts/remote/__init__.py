"""REMOTE pages: `ContextBank`'s client for another server. It needs neither Django nor a database."""
