"""The `switchable` decorator: a function whose implementation can be changed while it runs.

`__call__` is a slot that holds the selected function itself, so a call runs no code of ours and a
switch is one store. Only while a thread or a block has a selection of its own does the slot hold
the `Selections`. A call holds what it found there, which is what keeps a library loaded.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterator
from threading import Thread
from typing import Any, overload

from abreast.errors import ConfigError, public
from abreast.frontend.source.excerpts import Sources
from abreast.frontend.tracing.pickling import Picklable, State
from abreast.frontend.tracing.reflection import Wrapper
from abreast.locks import fork_safe_lock
from abreast.switching import names
from abreast.switching.implementations import Implementation, Interface, is_kernel
from abreast.switching.natives import Native
from abreast.switching.selections import BlockSelection, Selections, find_thread, has_ended

DEFAULT = "default"

_changing = fork_safe_lock()
_by_name: weakref.WeakValueDictionary[str, Switchable] = weakref.WeakValueDictionary()


class Switchable(Wrapper, Picklable):
    """A function with several implementations, which can be changed while it is being called."""

    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def __init__(self, function: Any, name: str | None) -> None:
        own_name = getattr(function, "__name__", type(function).__name__)
        self.__name__: str = function.symbol if isinstance(function, Native) else own_name
        self.__qualname__: str = getattr(function, "__qualname__", self.__name__)
        self.__module__ = getattr(function, "__module__", None) or "builtins"
        self.__doc__ = function.__doc__
        with contextlib.suppress(TypeError, ValueError):
            self.__signature__ = inspect.signature(function)
        self.name = name or f"{self.__module__}:{self.__qualname__}"
        self._interface = Interface(self.name, function)
        default = Implementation(DEFAULT, function, self._interface).load()
        self._implementations, self._selections = {DEFAULT: default}, Selections(default)
        self._blocks: set[weakref.ref[BlockSelection]] = set()
        self._refresh()

    @property
    def implementations(self) -> tuple[str, ...]:
        """The implementations' names, in the order in which they were added."""
        return tuple(self._implementations)

    @property
    def selected(self) -> str:
        """The name of the implementation that a call from here would run."""
        return self._selections.current().name

    @public
    def add(self, name: str, implementation: Any) -> None:
        """Add a function, a kernel, "module:function" or a `native`. It is not yet selected."""
        if not (isinstance(name, str) and name):
            remedy = 'Write add("fast", implementation).'
            raise ConfigError(f"an implementation cannot be named {name!r}", remedy=remedy)
        added = Implementation(name, implementation, self._interface)
        with _changing:
            if self._implementations.setdefault(name, added) is not added:
                remedy = "Remove that first, or choose another name."
                raise ConfigError(f"{self.name} has {name!r} already", remedy=remedy)

    @public
    def select(self, name: str | None, *, thread: Thread | str | int | None = None) -> None:
        """Select for the process, or for one thread. None makes a thread follow the process again.

        A thread is a `Thread`, or its name or number. If loading fails, nothing is changed.
        """
        if thread is None:
            with self._selecting(name) as implementation:
                self._selections.process = implementation
        elif name is None:
            with _changing:
                self._selections.threads.pop(find_thread(thread), None)
                self._refresh()
        else:
            found = find_thread(thread)  # First, so that a refusal has loaded nothing.
            with self._selecting(name) as implementation:
                self._selections.threads[found] = implementation

    @public
    def using(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Select for a `with` block, in the current thread or asyncio task alone."""
        self._load(self._named(name))
        return self._inside(name)

    @public
    def remove(self, name: str) -> None:
        """Remove an implementation. Whatever had selected it is as if it had made no selection."""
        with _changing:
            removed = self._named(name)
            if name == DEFAULT:
                remedy = "Select another. The default is what a removal falls back on."
                raise ConfigError(f"the default of {self.name} cannot be removed", remedy=remedy)
            del self._implementations[name]
            selections = self._selections
            if selections.process is removed:
                selections.process = self._implementations[DEFAULT]
            selections.threads = {
                thread: x for thread, x in selections.threads.copy().items() if x is not removed
            }
            for reference in list(self._blocks):
                if block := reference():
                    block.selected = [x for x in block.selected if x is not removed]
            self._refresh()

    def __getitem__(self, shape: Any) -> Any:
        """The launch for `[blocks, threads]`.

        An implementation that is no kernel does the whole job in a call.
        """
        call: Any = self._selections.current().__call__
        return call[shape] if is_kernel(call) else call

    def forall(self, count: int) -> Any:
        """The launch for at least `count` threads, as `[blocks, threads]` gives one."""
        call: Any = self._selections.current().__call__
        return call.forall(count) if is_kernel(call) else call

    __iter__ = None
    """Not iterable: `__getitem__` would otherwise make it an endless sequence."""

    @property
    def __wrapped__(self) -> Any:
        return self._selections.current().function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getstate__(self) -> State:
        """A copy's state. It selects for its whole process what a call from here would run."""
        given = {name: x.source for name, x in self._implementations.copy().items()}
        sources = [*map(Sources, given.values())]
        return {"name": self.name, "given": given, "selected": self.selected, "sources": sources}

    def __setstate__(self, state: State) -> None:
        Switchable.__init__(self, state["given"].pop(DEFAULT), state["name"])
        for name, source in state["given"].items():
            self.add(name, source)
        self.select(state["selected"])

    def __repr__(self) -> str:
        return f"<switchable {self.name}: {self.selected} of {', '.join(self.implementations)}>"

    def _named(self, name: object) -> Implementation:
        if isinstance(name, str) and (found := self._implementations.get(name)):
            return found
        remedy = f"Choose one of: {', '.join(self.implementations)}."
        raise ConfigError(f"{self.name} has no implementation {name!r}", remedy=remedy)

    def _load(self, implementation: Implementation) -> Implementation:
        function = implementation.load().function
        while isinstance(function, Wrapper) and not isinstance(function, Switchable):
            function = function.__wrapped__
        if function is self:
            cause = f"{implementation.origin} is the switchable itself, so a call would never end"
            remedy = f"Select {DEFAULT!r}, or wrap the plain function, which is `.__wrapped__`."
            raise ConfigError(cause, remedy=remedy)
        return implementation

    @contextlib.contextmanager
    def _selecting(self, name: object) -> Iterator[Implementation]:
        """Load an implementation, and give it under the lock.

        Loading may be slow, so it holds no lock, and the name may change hands meanwhile.
        """
        while True:
            loaded = self._load(self._named(name))
            with _changing:
                if self._named(name) is loaded:
                    yield loaded
                    return self._refresh()

    @contextlib.contextmanager
    def _inside(self, name: str) -> Iterator[None]:
        with self._selecting(name) as implementation:
            block = BlockSelection(implementation, self._selections.block.get())
            self._blocks.add(weakref.ref(block, self._forget))
        token = self._selections.block.set(block)
        del implementation, block  # So that a removal in the block can unload it.
        try:
            yield
        finally:
            self._selections.block.reset(token)

    def _forget(self, block: weakref.ref[BlockSelection]) -> None:
        with _changing:
            self._blocks.discard(block)
            self._refresh()

    def _refresh(self) -> None:
        selections = self._selections
        for thread in filter(has_ended, list(selections.threads)):
            selections.threads.pop(thread, None)
        is_routed = selections.threads or self._blocks
        self.__call__ = selections if is_routed else selections.process.__call__


@overload
def switchable(function: Any, /, *, name: str | None = None) -> Switchable: ...
@overload
def switchable(*, name: str | None = None) -> Callable[[Any], Switchable]: ...


@public
def switchable(function: Any = None, /, *, name: str | None = None) -> Any:
    """Make a function or kernel the first implementation, "default", of a switchable.

    `abreast ctl` knows it as `name`, or else as "module:function" and by the end of that.
    """
    if function is None:
        return functools.partial(switchable, name=name)
    if not isinstance(name, str | None):
        raise ConfigError(f"a switchable cannot be named {name!r}", remedy="Give a string.")
    made = Switchable(names.load(function) if isinstance(function, str) else function, name)
    with _changing:
        _by_name[made.name] = made
    return made


def everything() -> list[Switchable]:
    """All the switchables.

    Of those that share a name, as after a definition is rerun, the newest.
    """
    with _changing:
        return list(_by_name.values())


def find(name: str) -> Switchable:
    known = everything()
    found = [x for x in known if x.name == name]
    found = found or [x for x in known if x.name.endswith((f":{name}", f".{name}"))]
    if len(found) == 1:
        return found[0]
    cause = (
        f"several switchables are named {name!r}" if found else f"no switchable is named {name!r}"
    )
    listed = ", ".join(x.name for x in found or known)
    remedy = f"Choose one of: {listed}." if known else "There are none. Use `redirect` instead."
    raise ConfigError(cause, remedy=remedy)


def describe(switchable: Switchable) -> dict[str, Any]:
    with _changing:
        switchable._refresh()
        return {
            "name": switchable.name,
            "selected": switchable._selections.process.name,
            "implementations": [
                {"name": x.name, "source": x.origin, "loaded": x.is_loaded}
                for x in switchable._implementations.values()
            ],
            "threads": [
                {"name": thread.name, "id": thread.native_id, "selected": own.name}
                for thread, own in switchable._selections.threads.copy().items()
            ],
        }


def try_out(switchable: Switchable, source: Any) -> None:
    """Raise what selecting a source would raise. A library does not stay loaded."""
    switchable._load(Implementation("", source, switchable._interface))


def first_native(switchable: Switchable) -> Native | None:
    sources = [x.source for x in list(switchable._implementations.values())]
    return next((source for source in sources if isinstance(source, Native)), None)
