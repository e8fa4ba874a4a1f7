"""Run a plan's steps on the thread pool.

Each member of the pool has a ticket word, `end << 32 | next`, over its own share of a step's chunks.
It claims these first, so that a thread keeps to the same rows from step to step, and then takes what
the others have left, so that a sleeping or descheduled thread holds nobody up. A claimed chunk keeps
the step from finishing, which is what makes it safe to read the job only after claiming.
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
_as_integer, _as_float = external("PyLong_AsLongLong"), external("PyFloat_AsDouble", ir.DoubleType())
_new_integer, _error = external("PyLong_FromLongLong"), external("PyErr_Occurred")
_allocate, _free = external("PyMem_Malloc"), external("PyMem_Free")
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
def _take_chunks(pool: Words, rank: int, scratch: int) -> int:
    """Run chunks until none is left to claim, and say how many."""
    threads, finished = max(pool[at.JOB_THREADS], rank + 1), 0
    for turn in range(threads):
        place = pool + (at.MEMBERS + (rank + turn) % threads * at.LINE + at.TICKET)
        while _has_work(atomic_load(place)):
            ticket = atomic_add(place, 1)
            if _has_work(ticket):
                step, chunk = words(pool[at.JOB]), ticket & _LOW_HALF
                items, chunks = step[at.ITEMS], step[at.CHUNKS]
                begin, end = items * chunk // chunks, items * (chunk + 1) // chunks
                call(step[at.FUNCTION], pool[at.JOB_ARGUMENTS], begin, end, scratch)
                finished += 1
    return finished


@helper
def _share(pool: Words, step: Words, arguments: Words, scratch: int) -> None:
    threads, chunks = pool[at.THREADS], step[at.CHUNKS]
    pool[at.JOB], pool[at.JOB_ARGUMENTS], pool[at.DONE] = address(step), address(arguments), 0
    pool[at.JOB_THREADS] = threads
    for rank in range(threads - 1, -1, -1):
        member = pool + (at.MEMBERS + rank * at.LINE)
        first, end = chunks * rank // threads, chunks * (rank + 1) // threads
        atomic_swap(member + at.TICKET, end << 32 | first)
        if first < end and atomic_load(member + at.ASLEEP) and atomic_swap(member + at.ASLEEP, 0):
            _release(member[at.LOCK])
    theirs, spins = chunks - _take_chunks(pool, 0, scratch), 0
    while atomic_load(pool + at.DONE) < theirs:
        spins = _relax(spins)


@helper
def _run(pool: Words, plan: Words, slots: Words, arguments: Words, scratch: int) -> int:
    """Run the steps in order. The result is 0, or one more than the number of a step that found a fault."""
    step = plan + at.PLAN_HEADER
    for number in range(plan[at.STEP_COUNT]):
        pairs, count = step + at.STEP_HEADER, step[at.ARGUMENT_COUNT]
        for i in range(count):
            arguments[i] = slots[pairs[2 * i]] + pairs[2 * i + 1]
        if step[at.CHUNKS] > 1 and pool[at.THREADS] > 1 and not atomic_swap(pool + at.BUSY, 1):
            _share(pool, step, arguments, scratch)
            atomic_swap(pool + at.BUSY, 0)
        elif call(step[at.FUNCTION], arguments, 0, step[at.ITEMS], scratch):
            return number + 1
        step = pairs + 2 * count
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
    memory = _allocate(8 * (at.MOST_ARGUMENTS + 1 + _length(given[2])))
    if not memory:
        return _no_memory()
    arguments, result = words(memory), 0
    slots = arguments + at.MOST_ARGUMENTS
    if _read_slots(pool, given[2], slots):
        thread = _release_gil() if plan[at.RELEASES_GIL] else 0
        fault = _run(pool, plan, slots, arguments, scratch)
        if thread:
            _acquire_gil(thread)
        result = _new_integer(fault)
    _free(memory)
    return result


def work(member: Words) -> int:
    """The life of a pool thread: take chunks, spin briefly, sleep. It never touches the interpreter."""
    pool, spins = words(member[at.POOL]), _SPINS_BEFORE_SLEEP
    while member[at.RANK]:
        if _has_work(atomic_load(member + at.TICKET)):
            atomic_add(pool + at.DONE, _take_chunks(pool, member[at.RANK], member[at.SCRATCH]))
            spins = 0
        elif spins < _SPINS_BEFORE_SLEEP:
            spins = _relax(spins)
        else:
            atomic_swap(member + at.ASLEEP, 1)
            if not (_has_work(atomic_load(member + at.TICKET)) and atomic_swap(member + at.ASLEEP, 0)):
                _acquire(member[at.LOCK], 1)
            spins = 0
    return 0
