"""The memory that Python and the executor share, as offsets in 64-bit words."""

# A plan's table: a header, then each step's header followed by a (slot, offset) pair per argument.
# An argument's value is the slot's plus the offset. Slot 0 holds zero, and the caller fills the rest.
STEP_COUNT, RELEASES_GIL, PLAN_HEADER = range(3)
# The steps of a chain have the same CHUNKS, and each but the last has CONTINUES set.
# Chunk c starts at item c * SPREAD // CHUNKS. SPREAD exceeds ITEMS if a chain's last band is short.
# The high half of a slot's number is the size of one band, if the argument is a temporary of the chain alone.
# A thread keeps to one band of those for all its chunks, unless the table holds only PART of the chain.
FUNCTION, ITEMS, SPREAD, CHUNKS, CONTINUES, PART, ARGUMENT_COUNT, STEP_HEADER = range(8)
NO_ADDRESS = -1
"""What a launch returns, having run nothing, if a holder has no memory."""

# The pool. Words that different threads write lie on cache lines of their own.
LINE = 16
THREADS, FLOAT_TYPE, TYPE_ERROR, ADDRESS_NAME = range(4)
BUSY = LINE
DONE = 2 * LINE
MEMBERS = 3 * LINE

# One line per member of the pool. Member 0 is whichever thread is running a plan.
TICKET, STEP, SLOTS, ASLEEP, LOCK, SCRATCH, POOL, RANK = range(8)

TABLE = 1024
"""The length of each table of offsets that a product keeps in scratch."""
TABLE_ROOM = TABLE - 64
"""How many offsets fit in one; the rest holds a position along each axis."""

CALL_WORDS = 13
"""A call in a routine is a function and as many arguments as the register tile takes."""

MOST_THREADS = 256
MOST_ARGUMENTS = 256
SCRATCH_BYTES = 7 << 19
"""Each thread's scratch memory. Pages that no kernel touches cost nothing."""
ARGUMENTS = SCRATCH_BYTES // 8 - MOST_ARGUMENTS
"""Where in scratch the executor puts a kernel's arguments. The kernel may use all that lies before."""
