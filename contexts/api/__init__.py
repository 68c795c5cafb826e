"""The REST API for pages, and what every other API shares: scopes, errors, JSON, cursors and ETags."""
