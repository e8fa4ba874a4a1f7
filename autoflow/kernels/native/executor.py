"""Run a plan's steps on the thread pool.

Each member of the pool has a ticket word, `end << 32 | next`, over its own share of a step's chunks.
It claims these first, so that a thread keeps to the same rows from step to step, and then takes what
the others have left, so that a sleeping or descheduled thread holds nobody up. A claimed chunk keeps
the step from finishing, which is what makes it safe to read which step it is only after claiming.
A chunk of a chain is one band, which is taken through all of the chain's steps.
"""

import os

from llvmlite import ir

from autoflow.kernels import layout as at
from autoflow.kernels.native.compilation import Words, helper
from autoflow.kernels.native.simd import address, atomic_add, atomic_load, atomic_swap, call, external, pause, words

_SPINS_BEFORE_YIELD = 1024
_SPINS_PER_YIELD = 128
_SPINS_BEFORE_SLEEP = 16384
_LOW_HALF = 0xFFFFFFFF

_yield = external("SwitchToThread" if os.name == "nt" else "sched_yield")
_acquire, _release = external("PyThread_acquire_lock"), external("PyThread_release_lock")
_release_gil, _acquire_gil = external("PyEval_SaveThread"), external("PyEval_RestoreThread")
_length, _item = external("PyList_Size"), external("PyList_GetItem")
_attribute, _drop = external("PyObject_GetAttr"), external("Py_DecRef")
_as_integer, _as_float = external("PyLong_AsSsize_t"), external("PyFloat_AsDouble", ir.DoubleType())
_new_integer, _error = external("PyLong_FromLongLong"), external("PyErr_Occurred")
_allocate, _free = external("PyMem_Malloc"), external("PyMem_Free")
_error_is, _clear_error = external("PyErr_ExceptionMatches"), external("PyErr_Clear")
_no_memory = external("PyErr_NoMemory")
_TYPE_OF_OBJECT = 1


@helper
def _has_work(ticket: int) -> bool:
    return ticket & _LOW_HALF < ticket >> 32


@helper
def _relax(spins: int) -> int:
    pause()
    if spins >= _SPINS_BEFORE_YIELD and spins % _SPINS_PER_YIELD == 0:
        _yield()
    return spins + 1


@helper
def _after(step: Words) -> Words:
    return step + (at.STEP_HEADER + 2 * step[at.ARGUMENT_COUNT])


@helper
def _run_chunk(step: Words, chunk: int, home: int, slots: Words, scratch: int) -> int:
    """Each thread works out the arguments for itself, from memory that nobody writes meanwhile.

    `home` is an earlier chunk of this thread's, whose part of a chain's own temporaries is free and still in cache.
    """
    arguments, chunks, back = words(scratch) + at.ARGUMENTS, step[at.CHUNKS], 0 if step[at.PART] else chunk - home
    while True:
        pairs, begin, end = step + at.STEP_HEADER, 0, step[at.ITEMS]
        for i in range(step[at.ARGUMENT_COUNT]):
            arguments[i] = slots[pairs[2 * i] & _LOW_HALF] + pairs[2 * i + 1] - back * (pairs[2 * i] >> 32)
        if chunks > 1:
            begin, end = step[at.SPREAD] * chunk // chunks, min(end, step[at.SPREAD] * (chunk + 1) // chunks)
        fault: int = call(step[at.FUNCTION], arguments, begin, end, scratch)
        if not step[at.CONTINUES]:
            return fault
        step = _after(step)


@helper
def _take_chunks(pool: Words, owner: int, scratch: int) -> int:
    """Run a member's chunks until none is left to claim, and say how many."""
    member, finished, home = pool + (at.MEMBERS + owner * at.LINE), 0, 0
    while _has_work(atomic_load(member + at.TICKET)):
        ticket = atomic_add(member + at.TICKET, 1)
        if _has_work(ticket):
            home = home if finished else ticket & _LOW_HALF
            _run_chunk(words(member[at.STEP]), ticket & _LOW_HALF, home, words(member[at.SLOTS]), scratch)
            finished += 1
    return finished


@helper
def _share(pool: Words, step: Words, slots: Words, scratch: int) -> None:
    threads, chunks = pool[at.THREADS], step[at.CHUNKS]
    wanted, spins = pool[at.DONE] + chunks, 0
    for rank in range(threads - 1, -1, -1):
        member = pool + (at.MEMBERS + rank * at.LINE)
        first, end = -(-chunks * rank // threads), -(-chunks * (rank + 1) // threads)
        member[at.STEP], member[at.SLOTS] = address(step), address(slots)
        atomic_swap(member + at.TICKET, end << 32 | first)
        if first < end and atomic_load(member + at.ASLEEP) and atomic_swap(member + at.ASLEEP, 0):
            _release(member[at.LOCK])
    for owner in range(threads):
        wanted -= _take_chunks(pool, owner, scratch)
        if atomic_load(pool + at.DONE) == wanted:
            return
    while atomic_load(pool + at.DONE) != wanted:
        spins = _relax(spins)


@helper
def _run(pool: Words, plan: Words, slots: Words, scratch: int) -> int:
    """Run the steps in order. The result is 0, or one more than the number of a step that found a fault."""
    step, is_done = plan + at.PLAN_HEADER, False
    for number in range(plan[at.STEP_COUNT]):
        chunks = 0 if is_done else step[at.CHUNKS]
        if chunks > 1 and pool[at.THREADS] > 1 and not atomic_swap(pool + at.BUSY, 1):
            _share(pool, step, slots, scratch)
            atomic_swap(pool + at.BUSY, 0)
        else:
            for chunk in range(chunks):
                if _run_chunk(step, chunk, 0, slots, scratch):
                    return number + 1
        step, is_done = _after(step), step[at.CONTINUES] != 0
    return 0


@helper
def _read_slots(pool: Words, holders: int, slots: Words) -> bool:
    slots[0] = 0
    for i in range(_length(holders)):
        value = _attribute(_item(holders, i), pool[at.ADDRESS_NAME])
        if not value:
            return False
        is_float = words(value)[_TYPE_OF_OBJECT] == pool[at.FLOAT_TYPE]
        slots[i + 1] = _as_float(value) if is_float else _as_integer(value)
        _drop(value)
        if slots[i + 1] == -1 and _error():
            return False
    return True


def launch(owner: int, given: Words, count: int) -> int:
    """The body of the Python builtin `launch(plan_address, scratch_address, holders)`.

    Each holder's `address`, an int or a float, fills one slot.
    """
    pool, plan, scratch = words(_as_integer(owner)), words(_as_integer(given[0])), _as_integer(given[1])
    memory = _allocate(8 * (1 + _length(given[2])))
    if not memory:
        return _no_memory()
    slots, result = words(memory), 0
    if _read_slots(pool, given[2], slots):
        thread = _release_gil() if plan[at.RELEASES_GIL] else 0
        fault = _run(pool, plan, slots, scratch)
        if thread:
            _acquire_gil(thread)
        result = _new_integer(fault)
    elif _error_is(pool[at.TYPE_ERROR]) & _LOW_HALF:
        _clear_error()
        result = _new_integer(at.NO_ADDRESS)
    _free(memory)
    return result


def work(member: Words) -> int:
    """The life of a pool thread: take chunks, spin briefly, sleep. It never touches the interpreter."""
    pool, spins = words(member[at.POOL]), _SPINS_BEFORE_SLEEP
    while member[at.RANK]:
        if _has_work(atomic_load(member + at.TICKET)):
            rank, scratch = member[at.RANK], member[at.SCRATCH]
            threads = max(pool[at.THREADS], rank + 1)
            for turn in range(threads):
                finished = _take_chunks(pool, (rank + turn) % threads, scratch)
                if finished:
                    atomic_add(pool + at.DONE, finished)
            spins = 0
        elif spins < _SPINS_BEFORE_SLEEP:
            spins = _relax(spins)
        else:
            atomic_swap(member + at.ASLEEP, 1)
            if not (_has_work(atomic_load(member + at.TICKET)) and atomic_swap(member + at.ASLEEP, 0)):
                _acquire(member[at.LOCK], 1)
            spins = 0
    return 0
