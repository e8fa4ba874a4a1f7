"""The memory that Python and the executor share, as offsets in 64-bit words."""

# A plan's table: a header, then each step's header followed by a (slot, offset) pair per argument.
# An argument's value is the slot's plus the offset. Slot 0 holds zero, and the caller fills the rest.
STEP_COUNT, RELEASES_GIL, PLAN_HEADER = range(3)
FUNCTION, ITEMS, CHUNKS, ARGUMENT_COUNT, STEP_HEADER = range(5)

# The pool. Words that different threads write lie on cache lines of their own.
LINE = 16
THREADS, FLOAT_TYPE, ADDRESS_NAME = range(3)
BUSY = LINE
JOB, JOB_ARGUMENTS, JOB_THREADS = range(2 * LINE, 2 * LINE + 3)
DONE = 3 * LINE
MEMBERS = 4 * LINE

# One line per member of the pool. Member 0 is whichever thread is running a plan.
TICKET, ASLEEP, LOCK, SCRATCH, POOL, RANK = range(6)

TABLE = 1024
"""The length of each table of offsets that a product keeps in scratch."""
TABLE_ROOM = TABLE - 64
"""How many offsets fit in one; the rest holds a position along each axis."""

MOST_THREADS = 256
MOST_ARGUMENTS = 256
SCRATCH_BYTES = 7 << 19
"""What a kernel may use of its thread's scratch memory. Pages that no kernel touches cost nothing."""
