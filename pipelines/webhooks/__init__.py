"""Sending webhooks. What to send is decided when a run ends, and kept in Postgres."""
