"""Input past these limits is refused. docs/configuration.md lists them for users."""

BODY_BYTES = 32 * 2**20  # a request or an upstream reply; images count
STREAM_BYTES = 256 * 2**20  # a streamed reply, with the framing around each token
TEXT_CHARS = 4 * 2**20  # all the text of one request
ARGUMENT_CHARS = 2**20
DOCUMENT_CHARS = 128 * 2**20  # a line of a file, or a file that is one JSON document
CONFIG_BYTES = 2**20
DEPTH = 64
MESSAGES = 20_000
CALLS_PER_REPLY = 128
NAME_CHARS = 512  # a user, tenant or tool
PENDING_APPROVALS = 1_000  # for one principal; and as many open cases
CLAIM_CHARS = 16_000
SUMMARY_CHARS = 100_000
