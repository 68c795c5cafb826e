"""The one way to change stored context. The admin, the REST API, commands and workers all call these.

Each function takes the `actor` whom history records and whose page limits apply, and raises `contexts.core.errors`.
"""
