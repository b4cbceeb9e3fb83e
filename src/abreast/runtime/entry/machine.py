"""Native routines that enter and leave every region, by interpreting its tables."""

from abreast.backends.cpu.words import (
    BYTE,
    WORD,
    Field,
    address_of,
    bit_length,
    indirect,
    scratch,
    state,
)
from abreast.ir.kernel.nodes import MAX_DETAILS
from abreast.ir.program.boundary import MAX_RANK, SMALL
from abreast.runtime.entry.abi import (
    ArrayBits,
    C,
    Context,
    Global,
    Job,
    Mode,
    NumPy,
    Op,
    Python,
    Session,
    Site,
    Storage,
    Version,
)
from abreast.runtime.entry.mirrors import detach, handed_over, span_of
from abreast.runtime.entry.scheduling import (
    FUEL,
    carry_on,
    hold_gil,
    is_due,
    run_grid,
)
from abreast.runtime.entry.storage import adopt, array_from, owner_of, release_all

SITE, CALLEE, MISS, FALLBACK = range(4)
"""The items of the tuple that an entry is bound to."""
RESUMES, RESULT = 1, 2
"""The words of an exit's last instruction: whether to call the result, and where that is."""

RECIPIENT = 16
"""The shift to an array's recipient, in the last word of `NEW_ARRAY`."""

_HALF_WORD = Field(0, 4)
_PY_EQ = 2
_BOOL, _SIGNED, _UNSIGNED, _FLOAT, _COMPLEX = b"biufc"
_FOREIGN_ORDER = ord(">")


def shape_of(array: int) -> int:
    """The word that has all that a version may assume about an array."""
    dtype, rank, flags = NumPy.DTYPE[array], NumPy.RANK[array], NumPy.FLAGS[array]
    kind, size = NumPy.KIND[dtype], NumPy.ITEM_SIZE[dtype]
    is_number = (
        kind in (_BOOL, _SIGNED, _UNSIGNED)
        or (kind == _FLOAT and size in (4, 8))
        or (kind == _COMPLEX and size in (8, 16))
    )
    is_plain = NumPy.BYTE_ORDER[dtype] != _FOREIGN_ORDER and not NumPy.METADATA[dtype]
    if not (is_number and is_plain and flags & NumPy.ALIGNED) or rank > MAX_RANK:
        return ArrayBits.UNSUITABLE
    word = rank | kind << ArrayBits.KIND | size << ArrayBits.ITEM_SIZE
    word |= ArrayBits.WRITABLE if flags & NumPy.WRITABLE else 0
    word |= ArrayBits.F_ORDER if flags & NumPy.F_ORDER else 0
    shape, strides = NumPy.SHAPE[array], NumPy.STRIDES[array]
    for axis in range(rank):
        word |= (WORD[shape, axis] == 1) << (ArrayBits.ONES + axis)
    if flags & NumPy.C_ORDER:
        return word | ArrayBits.C_ORDER | ArrayBits.LAST_IS_UNIT
    if WORD[strides, rank - 1] == size or WORD[shape, rank - 1] == 1:
        word |= ArrayBits.LAST_IS_UNIT
    return word if flags & NumPy.F_ORDER else word | _order_of(rank, shape, strides, size, flags)


def _order_of(rank: int, shape: int, strides: int, size: int, flags: int) -> int:
    """Axes of length 1 come first. An array that could write to an element twice is unsuitable."""
    keys, axes = scratch(8), scratch(8)
    for axis in range(rank):
        key = 16 * SMALL if WORD[shape, axis] == 1 else abs(WORD[strides, axis])
        if not key or key % size:
            return ArrayBits.UNSUITABLE
        place = axis
        while place and WORD[keys, place - 1] < key:
            WORD[keys, place], WORD[axes, place] = WORD[keys, place - 1], WORD[axes, place - 1]
            place -= 1
        WORD[keys, place], WORD[axes, place] = key, axis
    word, reach = (
        ArrayBits.DENSE | (ArrayBits.UNIT if WORD[strides, WORD[axes, rank - 1]] == size else 0),
        size,
    )
    for back in range(rank):
        axis = WORD[axes, rank - 1 - back]
        word |= axis << (ArrayBits.ORDER + 3 * (rank - 1 - back))
        if WORD[shape, axis] > 1:
            if abs(WORD[strides, axis]) < reach and flags & NumPy.WRITABLE:
                return ArrayBits.UNSUITABLE
            word &= -1 if WORD[strides, axis] == reach else -1 - ArrayBits.DENSE
            reach += abs(WORD[strides, axis]) * (WORD[shape, axis] - 1)
    return word


def _part(context: int, op: int, owner: int, key: int) -> int:
    """A borrowed reference, or 0."""
    if op == Op.ARGUMENT:
        return Context.KEYWORDS[context] if key < 0 else WORD[Context.ARGUMENTS[context], key]
    if op == Op.CALLEE:
        return Context.CALLEE[context]
    if op == Op.ITEM:
        return Python.get_item(owner, key)
    if op == Op.INDEX:
        is_list, position = key & 1, key >> 1
        if position >= Python.SIZE[owner]:
            return 0
        return (
            WORD[Python.LIST_ITEMS[owner], position]
            if is_list
            else Python.TUPLE_ITEMS[owner, position]
        )
    if op == Op.CLASS_ATTRIBUTE:
        return Python.look_up(owner, key)
    if op == Op.TYPE:
        return Python.TYPE[owner]
    if op == Op.CONTENTS:
        return Python.VALUE[owner]
    return indirect(key, owner) if op == Op.GET else key


def _passes(context: int, op: int, found: int, a: int, b: int, c: int) -> int:
    words = address_of(Context.WORDS, context) + 8 * a
    if op == Op.IS:
        return found == b
    if op == Op.IS_INSTANCE:
        return found and Python.TYPE[found] == b
    if op == Op.IS_EQUAL:
        return Python.compare(found, b, _PY_EQ) == 1
    if op == Op.HAS_LENGTH:
        return Python.length(found) == b
    if op == Op.IS_REGISTER:
        return (found == Context.REGISTERS[context, a]) == b
    if op == Op.AS_BOOL:
        WORD[words] = found == Global.TRUE[state()]
    elif op == Op.AS_BYTES:
        for position in range(b):
            BYTE[words, position + position // c * (8 - c)] = BYTE[
                address_of(Python.VALUE, found), position
            ]
    elif op == Op.AS_WORDS:
        WORD[words], WORD[words, 1] = Python.VALUE[found], Python.VALUE[found, b - 1]
    elif op == Op.AS_INT or (op == Op.IS_UNSUITABLE and Python.TYPE[found] == Global.INT[state()]):
        overflows = scratch(1)
        WORD[overflows] = 0
        number = Python.as_int(found, overflows)
        if op == Op.IS_UNSUITABLE:
            return WORD[overflows] != 0
        WORD[words] = number
        return not WORD[overflows] and (not b or (number < SMALL and number > -SMALL))
    elif op == Op.IS_UNSUITABLE:
        return shape_of(found) & ArrayBits.UNSUITABLE
    elif op == Op.AS_ARRAY:
        return shape_of(found) & b == c and _unpack(found, words)
    elif op == Op.AS_POINTER:
        WORD[words] = Python.capsule_pointer(found, b)
        return WORD[words]
    elif op == Op.UNPACK:
        C.memcpy(words, address_of(Python.BYTES, found), 8 * b)
    elif op == Op.ADOPT:
        WORD[words] = adopt(context, found)
        return WORD[words]
    elif op == Op.NOTE_SPAN:
        _note_span(context, found, b)
    elif op == Op.ARE_APART:
        return _are_apart(context) == b
    else:
        return _lock(context, found)
    return True


def _unpack(array: int, words: int) -> int:
    rank, shift = NumPy.RANK[array], bit_length(NumPy.ITEM_SIZE[NumPy.DTYPE[array]]) - 1
    WORD[words], WORD[words, 1] = array | Storage.BORROWED, NumPy.DATA[array]
    for axis in range(rank):
        WORD[words, 2 + axis] = WORD[NumPy.SHAPE[array], axis]
        WORD[words, 2 + rank + axis] = WORD[NumPy.STRIDES[array], axis] >> shift
    return True


def _note_span(context: int, array: int, is_written: int) -> None:
    span = address_of(Context.SPANS, context) + 24 * Context.SPAN_COUNT[context]
    span_of(array, span)
    WORD[span, 2] = is_written
    Context.SPAN_COUNT[context] += WORD[span] < WORD[span, 1]


def _are_apart(context: int) -> int:
    count, spans = Context.SPAN_COUNT[context], address_of(Context.SPANS, context)
    for later in range(count):
        for earlier in range(later):
            a, b = spans + 24 * earlier, spans + 24 * later
            if (WORD[a, 2] or WORD[b, 2]) and WORD[a] < WORD[b, 1] and WORD[b] < WORD[a, 1]:
                return False
    return True


def _lock(context: int, lock: int) -> int:
    """Waiting could deadlock, so a generator that another thread is using is left to Python."""
    args = scratch(2)
    WORD[args], WORD[args, 1] = lock, Global.FALSE[state()]
    answer = Python.call_method(Global.ACQUIRE[state()], args, 2, 0)
    Python.decref(answer)
    Context.IS_BUSY[context] = answer != Global.TRUE[state()]
    if not Context.IS_BUSY[context]:
        Context.LOCKS[context, Context.LOCK_COUNT[context]] = lock
        Context.LOCK_COUNT[context] += 1
    return not Context.IS_BUSY[context]


def _made(context: int, op: int, a: int, b: int, c: int) -> int:
    """A new reference, or 0 with an exception."""
    words = address_of(Context.WORDS, context) + 8 * a
    if op == Op.NEW_INT:
        return Python.new_int(WORD[words])
    if op == Op.NEW_BOOL:
        return Python.new_bool(BYTE[words])
    if op == Op.NEW_FLOAT:
        return Python.new_float(WORD[words])
    if op == Op.NEW_COMPLEX:
        return Python.new_complex(WORD[words], WORD[words, 1])
    if op == Op.NEW_SCALAR:
        if c:
            WORD[words] = WORD[words] & 0xFFFFFFFF | WORD[words, 1] << 32
        return NumPy.new_scalar(words, b, 0)
    if op == Op.NEW_ARRAY:
        array = array_from(words, b, c & ArrayBits.RANK, c & NumPy.WRITABLE)
        if not (array and Context.SESSION[context]):
            return array
        return handed_over(context, WORD[words], owner_of(WORD[words]), array, c >> RECIPIENT)
    if op == Op.NEW_TUPLE:
        return Python.new_tuple(b)
    if op == Op.NEW_LIST:
        return Python.as_list(Context.REGISTERS[context, a])
    if op == Op.CALL:
        args = Context.REGISTERS[context, b]
        count = Python.SIZE[args] - (Python.SIZE[c] if c else 0)
        return Python.call(
            Context.REGISTERS[context, a], address_of(Python.TUPLE_ITEMS, args), count, c
        )
    held = owner_of(WORD[words]) if op == Op.HELD else Context.REGISTERS[context, a]
    Python.incref(held)
    return held


def _stores(op: int, owner: int, key: int, value: int) -> int:
    if op == Op.SET_INDEX:
        Python.incref(value)
        Python.TUPLE_ITEMS[owner, key] = value
        return True
    if op == Op.APPEND:
        return not Python.append(owner, value)
    if value == Global.UNBOUND[state()]:
        return True
    if op == Op.SET_CONTENTS:
        return not Python.set_cell(owner, value)
    if op == Op.SET_ITEM:
        return not Python.set_item(owner, key, value)
    return not Python.set_attribute(owner, key, value)


def _computed(context: int, op: int, a: int, b: int, c: int) -> int:
    """A word of a driver's arithmetic. A divisor is positive, and `LOAD` takes `c` bytes."""
    if op == Op.SET:
        return a
    x, y = Context.WORDS[context, a], Context.WORDS[context, b]
    if op == Op.ADD:
        return x + y
    if op == Op.SUBTRACT:
        return x - y
    if op == Op.MULTIPLY:
        return x * y
    if op == Op.FLOOR_DIVIDE:
        return x // y - (x % y < 0)
    if op == Op.AND:
        return x & y
    if op == Op.LESS:
        return x < y
    if op == Op.EQUAL:
        return x == y
    if op == Op.LOAD:
        return WORD[x, y] if c == 8 else _HALF_WORD[x, y]
    return x


def _dispatch(context: int, on_fault: int, first: int, kernel: int, is_brief: int) -> int:
    """Run a kernel's blocks. Return whether they have all ended well."""
    job, words = scratch(Job.WORDS), address_of(Context.WORDS, context) + 8 * first
    run_grid(job, kernel, words + 8, WORD[words], is_brief)
    Global.LAUNCHES[state()] += 1
    if Job.FAULT[job] and not Python.error_occurred():
        for position in range(1 + MAX_DETAILS):
            WORD[words, position] = Python.new_int(Job.FAULT[job, position] - (not position))
        Python.decref(Python.call(on_fault, words, 1 + MAX_DETAILS, 0))
        for position in range(1 + MAX_DETAILS):
            Python.decref(WORD[words, position])
    return not (Job.FAULT[job] or Python.error_occurred())


def _interpret(context: int, table: int) -> int:
    """The address of the last instruction, or 0 if a test has failed or Python has raised."""
    while WORD[table] != Op.END:
        op, register = WORD[table], WORD[table, 1]
        a, b, c = WORD[table, 2], WORD[table, 3], WORD[table, 4]
        if op == Op.ATTRIBUTE:
            Context.REGISTERS[context, register] = Python.get_attribute(
                Context.REGISTERS[context, a], b
            )
            if not Context.REGISTERS[context, register]:
                Python.clear_error()
        elif op < Op.IS:
            Context.REGISTERS[context, register] = _part(
                context, op, Context.REGISTERS[context, a], b
            )
            Python.incref(Context.REGISTERS[context, register])
        elif op < Op.NEW_INT:
            if not _passes(context, op, Context.REGISTERS[context, register], a, b, c):
                return 0
        elif op < Op.SET_INDEX:
            Context.REGISTERS[context, register] = _made(context, op, a, b, c)
            if not Context.REGISTERS[context, register]:
                return 0
        elif op < Op.SKIP_UNLESS:
            if not _stores(
                op, Context.REGISTERS[context, a], b, Context.REGISTERS[context, register]
            ):
                return 0
        elif op == Op.SKIP_UNLESS:
            table += 40 * c * (Context.WORDS[context, a] != b)
        elif op < Op.REQUIRE:
            Context.WORDS[context, register] = _computed(context, op, a, b, c)
        elif not (
            Context.WORDS[context, register]
            if op == Op.REQUIRE
            else _dispatch(context, Context.REGISTERS[context, register], a, b, c)
        ):
            return 0
        table += 40
    return table


def _clear(context: int, first: int, last: int) -> None:
    for register in range(first, last):
        held = Context.REGISTERS[context, register]
        if held:
            Context.REGISTERS[context, register] = 0
            Python.decref(held)


def call(context: int, number: int) -> int:
    """Make one of a region's calls. Return whether it worked, and its results are in the words."""
    version = Context.VERSION[context]
    hold_gil(context)
    if Python.check_signals():
        return False
    table = WORD[Version.CALLS[version], number]
    has_worked = _interpret(context, table + 8) != 0
    if (
        not has_worked
        and Python.error_occurred()
        and Python.error_matches(Global.REPEATABLE[state()])
    ):
        Python.clear_error()
    _clear(context, Version.REGISTERS[version], WORD[table])
    return has_worked


def poll(context: int) -> int:
    """Whether a loop must leave: a signal handler has raised, or an input has been replaced."""
    was_free, version = Context.THREAD[context], Context.VERSION[context]
    if is_due(context):
        hold_gil(context)
        table = Version.WATCHES[version]
        is_current = not Python.check_signals() and _interpret(context, table + 8) != 0
        _clear(context, Version.REGISTERS[version], WORD[table])
        if not is_current:
            return True
    carry_on(context, was_free)
    return False


def _mode() -> int:
    """Python is asked again if anything that it decided by has changed. -1 is for an exception."""
    shared, value = state(), scratch(2)
    settings = Global.SETTINGS[shared]
    Python.get_variable(Global.DEVICE_VARIABLE[shared], 0, value)
    Python.get_variable(Global.ERRORS_VARIABLE[shared], 0, value + 8)
    filters = Python.get_item(Global.WARNINGS[shared], Global.FILTERS[shared])
    is_same = settings != 0 and filters != 0 and Python.SIZE[settings] == 3 + Python.SIZE[filters]
    for position in range(2):
        is_same = is_same and WORD[value, position] == Python.TUPLE_ITEMS[settings, 1 + position]
        Python.decref(WORD[value, position])
    for position in range(Python.SIZE[filters] if is_same else 0):
        is_same &= (
            WORD[Python.LIST_ITEMS[filters], position] == Python.TUPLE_ITEMS[settings, 3 + position]
        )
    if is_same:
        return Python.as_address(Python.TUPLE_ITEMS[settings, 0])
    answer = Python.call(Global.READ_SETTINGS[shared], 0, 0, 0)
    mode = Python.as_address(answer) if answer else -1
    Python.decref(answer)
    return mode


def _matching(context: int, site: int, mode: int, count: int) -> int:
    version = Site.FIRST[site]
    while version and not Context.IS_BUSY[context]:
        if Version.MODE[version] == mode and Version.ARITY[version] == count:
            Context.SPAN_COUNT[context] = 0
            if _interpret(context, Version.GUARDS[version] + 8):
                return version
            Python.clear_error()
            _unlock(context)
            _clear(context, 0, Version.REGISTERS[version])
        version = Version.NEXT[version]
    return 0


def _unlock(context: int) -> None:
    while Context.LOCK_COUNT[context]:
        Context.LOCK_COUNT[context] -= 1
        lock = address_of(Context.LOCKS, context) + 8 * Context.LOCK_COUNT[context]
        Python.decref(Python.call_method(Global.RELEASE[state()], lock, 1, 0))


def _has_declined(result: int) -> int:
    """Whether a region has done nothing, and left the call to a device or to Python."""
    return result in (Global.ELSEWHERE[state()], Global.UNBOUND[state()])


def _run(context: int, version: int, resumes: int) -> int:
    """Run the code and leave by its exit. A signal handler's exception waits while that is done."""
    number, error = 0, scratch(3)
    Context.VERSION[context], Context.FUEL[context], Context.CLOCK[context] = version, FUEL, 0
    if Version.CODE[version]:
        number = indirect(Version.CODE[version], context)
        hold_gil(context)
    WORD[error] = 0
    if Python.error_occurred():
        Python.fetch_error(error, error + 8, error + 16)
    _unlock(context)
    table = WORD[Version.EXITS[version], number]
    end = _interpret(context, table + 8)
    session = Context.SESSION[context]
    is_on_the_cpu = Version.CODE[version] and not (session and Session.LAUNCHES[session])
    if session and not detach(context):
        end = 0
    result = Context.REGISTERS[context, WORD[end, RESULT]] if end and not WORD[error] else 0
    if is_on_the_cpu:
        Global.LAUNCHES[state()] += not _has_declined(result)
    if not (end or WORD[error] or Python.error_occurred()):
        result = Global.FALSE[state()]
    Python.incref(result)
    WORD[resumes] = result and end and WORD[end, RESUMES]
    if Version.CODE[version] or WORD[resumes]:
        Python.set_local(Global.ENTERED[state()], Python.get_local(Global.ENTERED[state()]) + 1)
    if WORD[error]:
        Python.restore_error(WORD[error], WORD[error, 1], WORD[error, 2])
    _clear(context, 0, WORD[table])
    release_all(context)
    return result


def entered(binding: int, args: int, positional: int, keywords: int) -> int:
    """The builtin function that tells how many regions this thread has entered."""
    return Python.new_int(Python.get_local(Global.ENTERED[state()]))


def _is_new(binding: int, mode: int, args: int, count: int, keywords: int) -> int:
    """Have Python add a version. Return whether it has, or -1 if it has raised."""
    given = Python.new_tuple(count + 1)
    if not given:
        return -1
    for position in range(count):
        _stores(Op.SET_INDEX, given, position, WORD[args, position])
    _stores(Op.SET_INDEX, given, count, keywords)
    three = scratch(3)
    WORD[three], WORD[three, 1], WORD[three, 2] = (
        Python.new_int(mode),
        Python.TUPLE_ITEMS[binding, CALLEE],
        given,
    )
    answer = Python.call(Python.TUPLE_ITEMS[binding, MISS], three, 3, 0)
    Python.decref(given)
    Python.decref(WORD[three])
    Python.decref(answer)
    return answer == Global.TRUE[state()] if answer else -1


def enter(binding: int, args: int, positional: int, keywords: int) -> int:
    """The builtin function through which every region is entered."""
    shared, resumes, delegate = state(), scratch(1), FALLBACK
    site, names = (
        Python.as_address(Python.TUPLE_ITEMS[binding, SITE]),
        keywords or Global.NO_KEYWORDS[shared],
    )
    mode, count = _mode(), positional + Python.SIZE[names]
    Site.LATEST[site] = 0
    while mode > Mode.PYTHON:
        context = Global.CONTEXTS[shared] or C.calloc(1, Context.SIZE)
        if not context:
            return Python.no_memory()
        Global.CONTEXTS[shared], Context.IS_BUSY[context] = Context.NEXT[context], False
        Context.CALLEE[context] = Python.TUPLE_ITEMS[binding, CALLEE]
        Context.ARGUMENTS[context], Context.KEYWORDS[context] = args, names
        version = _matching(context, site, mode, count + 1)
        result, is_busy, Site.LATEST[site] = 0, Context.IS_BUSY[context], version
        if version and Version.EXITS[version]:
            result = _run(context, version, resumes)
        elif version:
            delegate = Version.DELEGATE[version]
            _unlock(context)
            _clear(context, 0, Version.REGISTERS[version])
        Context.NEXT[context], Global.CONTEXTS[shared] = Global.CONTEXTS[shared], context
        if _has_declined(result):
            mode = Mode.DEVICE if result == Global.ELSEWHERE[shared] else Mode.PYTHON
            Python.decref(result)
            continue
        if version and Version.EXITS[version]:
            if not WORD[resumes]:
                return result
            rest = Python.call(result, 0, 0, 0)
            Python.decref(result)
            return rest
        is_new = 0 if version or is_busy else _is_new(binding, mode, args, count, names)
        mode = mode if is_new > 0 else is_new
    if mode < 0:
        return 0
    return Python.call(Python.TUPLE_ITEMS[binding, delegate], args, positional, keywords)
