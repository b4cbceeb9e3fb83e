"""The C functions that the native routines call, and the structures that they share."""

from __future__ import annotations

import enum

from abreast.backends.cpu import scalars
from abreast.backends.cpu.words import External, Field, Structure
from abreast.ir.kernel.nodes import MAX_DETAILS
from abreast.ir.program.boundary import MAX_RANK

_HEAD = object.__basicsize__


class Python:
    """CPython's. `native` checks the offsets before anything relies on them."""

    TYPE = Field(_HEAD - 8)
    SIZE = Field(_HEAD)
    VALUE = Field(_HEAD)
    """Of a float, a complex or one of NumPy's numbers, and the contents of a cell."""
    TUPLE_ITEMS = Field(tuple.__basicsize__)
    LIST_ITEMS = Field(_HEAD + 8)
    BYTES = Field(bytes.__basicsize__ - 1)

    incref = External("Py_IncRef", "vw")
    decref = External("Py_DecRef", "vw")
    save_thread = External("PyEval_SaveThread", "w")
    restore_thread = External("PyEval_RestoreThread", "vw")
    check_signals = External("PyErr_CheckSignals", "i")
    error_occurred = External("PyErr_Occurred", "w")
    error_matches = External("PyErr_ExceptionMatches", "iw")
    clear_error = External("PyErr_Clear", "v")
    fetch_error = External("PyErr_Fetch", "vwww")
    restore_error = External("PyErr_Restore", "vwww")
    no_memory = External("PyErr_NoMemory", "w")
    call = External("PyObject_Vectorcall", "wwwww")
    call_method = External("PyObject_VectorcallMethod", "wwwww")
    compare = External("PyObject_RichCompareBool", "iwwi")
    length = External("PyObject_Size", "ww")
    get_attribute = External("PyObject_GenericGetAttr", "www")
    set_attribute = External("PyObject_GenericSetAttr", "iwww")
    look_up = External("_PyType_Lookup", "www")
    get_item = External("PyDict_GetItem", "www")
    set_item = External("PyDict_SetItem", "iwww")
    set_cell = External("PyCell_Set", "iww")
    get_variable = External("PyContextVar_Get", "iwww")
    get_local = External("PyThread_tss_get", "ww")
    set_local = External("PyThread_tss_set", "iww")
    as_int = External("PyLong_AsLongLongAndOverflow", "www")
    as_address = External("PyLong_AsVoidPtr", "ww")
    capsule_pointer = External("PyCapsule_GetPointer", "www")
    new_int = External("PyLong_FromLongLong", "ww")
    new_bool = External("PyBool_FromLong", "ww")
    new_float = External("PyFloat_FromDouble", "wd")
    new_complex = External("PyComplex_FromDoubles", "wdd")
    new_tuple = External("PyTuple_New", "ww")
    append = External("PyList_Append", "iww")
    as_list = External("PySequence_List", "ww")


class NumPy:
    """Those of NumPy 2."""

    DATA, RANK = Field(_HEAD), Field(_HEAD + 8, 4)
    SHAPE, STRIDES = Field(_HEAD + 16), Field(_HEAD + 24)
    DTYPE, FLAGS, ALLOCATOR = Field(_HEAD + 40), Field(_HEAD + 48, 4), Field(_HEAD + 72)
    KIND, BYTE_ORDER = Field(_HEAD + 8, 1), Field(_HEAD + 10, 1)
    ITEM_SIZE, METADATA = Field(_HEAD + 24), Field(_HEAD + 40)
    C_ORDER, F_ORDER, OWNS_DATA, ALIGNED, WRITABLE = 1, 2, 4, 0x100, 0x400

    dtype_of = External("PyArray_DescrFromType", "wi")
    new_scalar = External("PyArray_Scalar", "wwww")
    new_array = External("PyArray_NewFromDescr", "wwwiwwwiw")
    set_base = External("PyArray_SetBaseObject", "iww")


NUMPY_TABLE = {NumPy.dtype_of: 45, NumPy.new_scalar: 60, NumPy.new_array: 94, NumPy.set_base: 282}
"""Their places in NumPy's table of functions."""


class C:
    malloc, calloc, free = (
        External("malloc", "ww"),
        External("calloc", "www"),
        External("free", "vw"),
    )
    memset, memcpy = External("memset", "wwiw"), External("memcpy", "wwww")
    clock = External("clock", "i")
    madvise = External("madvise", "iwwi")


share, run = External("share", "vwwwww"), External("run", "vwwww")
"""The worker pool's."""


class Job:
    """What the worker pool is to run."""

    _fields = Structure()
    KERNEL, ARGS, BLOCKS, NEXT, STOP = _fields.fields(5)
    FAULT = _fields.field(1 + MAX_DETAILS)
    """One more than a fault's number, and then its details."""
    AT_ONCE = _fields.field()
    WATCH = _fields.field()
    """A routine that the caller's thread runs now and then, and that may stop the job. Or 0."""
    WORDS = _fields.size // 8


MAX_WORDS = 2**14
MAX_REGISTERS = 4096
SMALL_CLASSES = 17
"""Arrays of under 2 ** 16 bytes are kept for reuse by their context, by powers of two."""
POOL_SLOTS = 32


class Global:
    """What all regions share. Python fills in the objects, and keeps them alive."""

    _fields = Structure()
    NDARRAY, INT, TRUE, FALSE, UNBOUND, ELSEWHERE, NO_KEYWORDS = _fields.fields(7)
    ACQUIRE, RELEASE, FILTERS = _fields.fields(3)
    """Names."""
    REPEATABLE = _fields.field()
    """The exceptions that a call will raise again when Python repeats it."""
    ALLOCATOR = _fields.field()
    """What NumPy gives our memory back to."""
    DEVICE_VARIABLE, ERRORS_VARIABLE, WARNINGS = _fields.fields(3)
    SETTINGS = _fields.field()
    """A tuple: the mode, and the values of those two variables and the warnings' filters for it."""
    READ_SETTINGS = _fields.field()
    HELPERS, WORKERS = _fields.fields(2)
    UNSHARED, UNSHARED_AT = _fields.fields(2)
    """The work lately done alone so as not to wake the helpers, and the clock when it ended."""
    WATCH, REFUEL = _fields.fields(2)
    """The addresses of those routines."""
    LAUNCHES = _fields.field()
    """How many regions have run on the CPU."""
    BATCHES = _fields.field()
    """How many batches of parallel loops have been run to their end."""
    ENTERED = _fields.field()
    """The key of each thread's own count of the regions that it has run, on any device."""
    CONTEXTS = _fields.field()
    POOL_LOCK, POOL_BYTES, POOL_COUNT, COLOUR = _fields.fields(4)
    POOL = _fields.field(POOL_SLOTS)


class Context:
    """One run of a region. Contexts are reused, with the small arrays that they have freed."""

    _fields = Structure()
    FUEL, REFUEL, DETAILS = *_fields.fields(2), _fields.field(MAX_DETAILS)
    """These are laid out as in a worker of the pool, so that a kernel can take it for one."""
    THREAD = _fields.field()
    """Python's state of the thread while the GIL is released, and else 0."""
    CLOCK, NEXT, VERSION, CALLEE, ARGUMENTS, KEYWORDS, STORAGES, LIVE = _fields.fields(8)
    LOCK_COUNT, IS_BUSY, SPAN_COUNT = _fields.fields(3)
    MEMBER = _fields.field()
    """The first of the contexts for its parallel loops' workers. In one of those, the next."""
    WORKER, BURNT, ALLOWANCE = _fields.fields(3)
    """Only a member has these: its worker in the pool, and the fuel that it has burnt and may."""
    POSITION, IS_TAKEN, TIED = _fields.fields(3)
    """A member's own block, and whether that has been begun. The region has how many there are."""
    SESSION = _fields.field()
    """0 unless the region uses a device or lazy arrays."""
    FREE = _fields.field(SMALL_CLASSES)
    WORDS = _fields.field(MAX_WORDS)
    """Numbers and arrays on their way into the region's code, or out of it."""
    REGISTERS = _fields.field(MAX_REGISTERS)
    """References to objects, or 0."""
    LOCKS = _fields.field(MAX_REGISTERS // 8)
    SPANS = _fields.field(3 * MAX_REGISTERS // 8)
    """For each array that it is given: the first byte, the end, and whether it is written to."""
    SIZE = _fields.size


class Storage:
    """The memory of an array that a region has made, or a reference to an object.

    A *handle* is the address of one of these, or that of an input's object plus `BORROWED`. Either
    may have `VIEW` added, if the array is not that object, or not all of that memory.
    """

    BORROWED, VIEW = scalars.BORROWED, scalars.VIEW
    _fields = Structure()
    REFERENCES, DATA, OBJECT, CLASS, NEXT, NEXT_FREE, TYPE, RANK, BYTES = _fields.fields(9)
    SHAPE, STRIDES = _fields.field(MAX_RANK), _fields.field(MAX_RANK)
    SIZE = _fields.size


class Mirror:
    """Some of the host's memory, and the block on a device that stands for it."""

    ON_HOST, ON_DEVICE = 1, 2
    """The flags that say which have the present elements."""
    HAS_A_BASELINE = 16
    """Whether what comes back must be merged with what other threads may have written."""
    ESCAPED, WRITTEN = 4, 8
    """Whether Python can see the memory, and whether the region has changed it."""

    _fields = Structure()
    KEY = _fields.field()
    """The address of the memory's storage or object. With 0 the block is free for other memory."""
    FIRST, SIZE, OWNER = _fields.fields(3)
    """The memory's bytes, and the NumPy array that has them, if there is one."""
    BLOCK, CAPACITY, FLAGS = _fields.fields(3)
    WORDS = _fields.size // 8


class Session:
    """One run's mirrors, and its way to a device."""

    LAUNCH, FETCH, RETIRE, BOX, WAIT, FINISH = range(1, 7)
    """The functions in the tuple of handlers. Each takes the tuple's first item, and three more."""

    _fields = Structure()
    HANDLERS, DRIVER, LAUNCHES = _fields.fields(3)
    """That tuple, a `Driver`, and the address of each launch's `Launch`."""
    ENQUEUED, FETCHED = _fields.fields(2)
    """The launches, and the bytes that have come back, which Python has not seen."""
    BACKLOG = _fields.field()
    """The work since the device was last waited for."""
    COUNT, LIMIT, MIRRORS, RESIDENT_BLOCKS = _fields.fields(4)


class Driver:
    """The functions and handles of CUDA's that `backends.device.NativeDriver` has."""

    _fields = Structure()
    PUSH, POP, LAUNCH, LAUNCH_TOGETHER, DOWNLOAD, CONTEXT, STREAM = _fields.fields(7)


class Launch:
    """What is fixed about one `Enqueue` on one device."""

    IS_WRITTEN = 8
    """In an array's word, whose lower bits are the logarithm of the size of its buffer's items."""

    _fields = Structure()
    FUNCTION, THREADS, IS_COOPERATIVE, PARAMETERS, COUNT, ARRAYS = _fields.fields(6)


class Site:
    _fields = Structure()
    FIRST, LATEST = _fields.fields(2)
    """Of its versions, and the one that was last entered."""
    SIZE = _fields.size


class Version:
    """A region as it was compiled for some objects, or the decision not to."""

    _fields = Structure()
    NEXT, MODE, ARITY, REGISTERS = _fields.fields(4)
    CODE = _fields.field()
    """A function of the context, which returns the number of an exit. With none, that is 0."""
    GUARDS, WATCHES, EXITS, CALLS = _fields.fields(4)
    """Two tables, and two rows of tables."""
    DELEGATE = _fields.field()
    """If it has no exits, the item of the entry's tuple that is called in its place."""
    SIZE = _fields.size


class Mode(enum.IntEnum):
    PYTHON = 0
    """NumPy's floating-point errors are to be acted on, so nothing compiled may run."""
    NATIVE = 1
    DEVICE = 2
    AUTO = 3
    """A region is native code for the CPU, which first asks whether a device would be quicker."""


class ArrayBits:
    """The bits of the word that describes an array, whose lowest four are its rank."""

    RANK = 15
    C_ORDER, F_ORDER, WRITABLE, DENSE, UNIT, LAST_IS_UNIT, UNSUITABLE = (16 << i for i in range(7))
    ONES, ORDER, KIND, ITEM_SIZE = 12, 20, 44, 52
    """Shifts: to a bit for each axis, to three for each, and to the dtype's letter and size."""


class Op(enum.IntEnum):
    """An instruction is five words: one of these, a register, and `a`, `b` and `c`."""

    END = enum.auto()
    # Put a part of the object in register `a`, or 0 if it has none, by the key `b`.
    ARGUMENT = enum.auto()
    CALLEE = enum.auto()
    CONSTANT = enum.auto()
    ITEM = enum.auto()
    INDEX = enum.auto()
    ATTRIBUTE = enum.auto()
    CLASS_ATTRIBUTE = enum.auto()
    TYPE = enum.auto()
    CONTENTS = enum.auto()
    GET = enum.auto()
    # Test the register against `b`. Those that give words put them from word `a` on.
    IS = enum.auto()
    IS_INSTANCE = enum.auto()
    IS_EQUAL = enum.auto()
    HAS_LENGTH = enum.auto()
    IS_REGISTER = enum.auto()
    IS_UNSUITABLE = enum.auto()
    AS_INT = enum.auto()
    AS_BOOL = enum.auto()
    AS_BYTES = enum.auto()
    AS_WORDS = enum.auto()
    AS_ARRAY = enum.auto()
    AS_POINTER = enum.auto()
    UNPACK = enum.auto()
    ADOPT = enum.auto()
    NOTE_SPAN = enum.auto()
    ARE_APART = enum.auto()
    LOCK = enum.auto()
    # Put a new object in the register, made from word or register `a` on.
    NEW_INT = enum.auto()
    NEW_BOOL = enum.auto()
    NEW_FLOAT = enum.auto()
    NEW_COMPLEX = enum.auto()
    NEW_SCALAR = enum.auto()
    NEW_ARRAY = enum.auto()
    NEW_TUPLE = enum.auto()
    NEW_LIST = enum.auto()
    HELD = enum.auto()
    COPY = enum.auto()
    CALL = enum.auto()
    # Store the register in the object of register `a`, by the key `b`.
    SET_INDEX = enum.auto()
    SET_CONTENTS = enum.auto()
    SET_ATTRIBUTE = enum.auto()
    SET_ITEM = enum.auto()
    APPEND = enum.auto()
    # Skip `c` instructions unless word `a` is `b`.
    SKIP_UNLESS = enum.auto()
    # Set the word that stands in the register's place: to `a`, or from words `a` and `b`.
    SET = enum.auto()
    MOVE = enum.auto()
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    AND = enum.auto()
    LESS = enum.auto()
    EQUAL = enum.auto()
    LOAD = enum.auto()
    # Fail unless that word is true.
    REQUIRE = enum.auto()
    # Run the kernel `b`, whose number of blocks is word `a` and whose arguments follow that. It is
    # brief if `c` is true. The register has what is called for a fault.
    DISPATCH = enum.auto()
