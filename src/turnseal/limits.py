"""Input past these limits is refused. docs/configuration.md lists them for users."""

BODY_BYTES = 32 * 2**20  # a request, an upstream reply or a row of a file; images count
TEXT_CHARS = 4 * 2**20  # all the text of one request
ARGUMENT_CHARS = 2**20
CONFIG_BYTES = 2**20
DEPTH = 64
MESSAGES = 20_000
CALLS_PER_REPLY = 128
NAME_CHARS = 512  # a user, tenant or tool
PENDING_APPROVALS = 1_000  # for one principal
