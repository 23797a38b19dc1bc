"""The sizes beyond which input is refused."""

MAX_AGENTS = 256
MAX_SLOTS = 2048
MAX_MEETINGS = 1024
MAX_COST = 10**9
MAX_LINE_BYTES = 16 * 2**20
MAX_RECORD = 64 * 2**20  # Characters in one multi-line JSON record. The largest task fits when pretty-printed.
MAX_SETTINGS = 10**6  # Characters of a TOML file or a template.
MAX_NESTING = 32
MAX_TEXT = 4000
MESSAGES_PER_AGENT = 4  # A turn holds at most this many messages for each agent in the game.
