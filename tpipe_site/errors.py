class SetupError(Exception):
    """Something about this machine or its settings that the operator must mend. The message says how."""
