"""The sizes beyond which input is refused."""

MAX_AGENTS = 256
MAX_SLOTS = 2048
MAX_MEETINGS = 1024
MAX_COST = 10**9
MAX_TEXT = 4000
MESSAGES_PER_AGENT = 4  # A turn holds at most this many messages for each agent in the game.
