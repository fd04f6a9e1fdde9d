"""Input past these limits is refused. docs/limits.md lists them for users."""

BODY_BYTES = 32 * 2**20  # a request or an upstream reply; images count
STREAM_BYTES = 256 * 2**20  # a streamed reply, with the framing around each token
HEADER_BYTES = 2**17  # a request's line and headers; a token with many roles is large
VALUES = 1_000_000  # in a request's JSON, where each costs up to 30 times its text in memory
TEXT_CHARS = 4 * 2**20  # all the text of one request
ARGUMENT_CHARS = 2**20
LITERAL_CHARS = 2**19  # a tool result that isn't JSON, if its fields are to vouch
DOCUMENT_CHARS = 128 * 2**20  # a line of a file, or a file that is one JSON document
DOCUMENT_VALUES = 10_000_000
CONFIG_BYTES = 2**20
CONFIG_ALIASES = 1_000
CONFIG_NODES = 200_000  # after aliases are followed
DEPTH = 64
MESSAGES = 20_000
CALLS_PER_REPLY = 128
NAME_CHARS = 512  # a user, tenant or tool
PENDING_APPROVALS = 1_000  # for one principal; and as many open cases
CLAIM_CHARS = 16_000
SUMMARY_CHARS = 100_000
CLAIMS_PER_TURN = 16
GRANT_SECONDS = 86400
FORM_BYTES = 2**16
SIGN_IN_FAILURES = 10  # in a minute, from one address
MCP_PAGES = 1000
MCP_QUESTIONS = 100

# For each worker. These are the defaults of the `server` settings with the same names.
MAX_REQUESTS = 4096
MAX_BUFFERED_MIB = 512
THREADS = 8
QUEUE_WAIT = 40  # so that 1,000 streams that open at once get in, on a busy machine too
CLIENT_TIMEOUT = 60
TIMEOUT = 300
REPLY_TIMEOUT = 3600
DRAIN = 25

SMALL_BYTES = 2**16  # a larger body counts as buffered, and queues with the other large ones
UPLOAD_RATE = 2**14  # bytes of body that earn a client one more second
PIPELINED = 16  # requests sent on one connection ahead of their answers
KEEP_ALIVE = 75  # longer than the SDKs and load balancers keep an idle connection
