"""The containers' defaults and bounds."""

from typing import Literal, get_args

Risk = Literal["low", "medium", "high"]
RISKS: tuple[Risk, ...] = get_args(Risk)

MAX_DEPTH = 12
MAX_ITEMS = 10_000
DEFAULT_CONCURRENCY = 16
DEFAULT_MANIFOLD_TURNS = 25
DEFAULT_STATION_TURNS = 50
DEFAULT_REPEATS = 3
DEFAULT_GOAL_REJECTIONS = 3
