"""A trace function, which shows the recorder each line of a call just before it first runs."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from aakaar.replay.bytecode import Line, Load, reading_of
from aakaar.replay.known import Trust, is_library, package_of, takes_only_ints, trust_in
from aakaar.replay.script import Unreplayable
from aakaar.replay.watch import Watch
from aakaar.runtime.signals import scope

_IMPORTERS = ("importlib", "_frozen_importlib", "_frozen_importlib_external")
_FINALIZERS = {("aakaar", "__del__"), ("_weakrefset", "_remove")}
_FINALIZERS |= {("weakref", "remove"), ("weakref", "__call__")}
_WARNERS = ("warnings", "_py_warnings")


class Tracer:
    def __init__(self, watch: Watch, attempt: Callable[..., Any]) -> None:
        """`attempt(function, *arguments)` runs a part of the recording, which may give up."""
        self._names, self._excerpts, self._sizes = watch.names, watch.excerpts, watch.sizes
        self._attempt = attempt
        self._trusted: dict[int, CodeType] = {}  # by id, as hashing code is slow
        self._waiting: dict[tuple[int, int], dict[int, Line]] = {}  # by code and its globals
        self._loads: dict[int, dict[int, list[Load]]] = {}  # by their code's id
        self._is_muted = self._is_on = False
        self._awaits_instruction = self._missed_instructions = False
        self._before: Any = None
        self._on_call = self._call  # one object, by which to know it again

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        self._before, self._is_on = sys.gettrace(), True
        try:
            frame = sys._getframe()  # Python 3.12 has no such events until they have been asked for
            frame.f_trace_opcodes, frame.f_trace_opcodes = True, frame.f_trace_opcodes
            del frame
            sys.settrace(self._on_call)
            self._attempt(self._require_events)
            result = function(*args, **kwargs)
            if self._is_on:
                self._attempt(self._require_events)
            return result
        finally:
            self.stop()
            if sys.gettrace() is None:  # as it is after an error in a trace function
                sys.settrace(self._before)

    def _require_events(self) -> None:
        """None come inside a debugger's own trace function, or after an error in ours.

        From Python 3.12, those of instructions may be lost beside a profiler.
        """
        has_missed = self._awaits_instruction or self._missed_instructions
        is_blind = has_missed and self._excerpts.containers
        if not self._trusted or sys.gettrace() is not self._on_call or is_blind:
            raise Unreplayable("its lines could not be traced")

    def stop(self) -> None:
        if self._is_on:
            self._is_on = False
            sys.settrace(self._before)

    @scope
    def muted(self) -> Iterator[None]:
        """For the recorder's own work."""
        was_muted, self._is_muted = self._is_muted, True
        try:
            yield
        finally:
            self._is_muted = was_muted

    def _call(self, frame: FrameType, event: str, _: object) -> Any:
        if self._is_muted or id(frame.f_code) in self._trusted:
            return None
        return self._attempt(self._enter, frame)

    def _enter(self, frame: FrameType) -> Any:
        """The trace function for a frame that is starting, if it needs one."""
        code, names = frame.f_code, self._names
        trust = trust_in(frame.f_globals.get("__name__"))
        if takes_only_ints(code, frame.f_globals.get("__name__")):
            self._sizes.require_ints(f"it runs {code.co_qualname} on a new branch")
        is_reached = names.enter(code)
        if trust is not Trust.NONE:
            self._trusted[id(code)] = code
            if trust is Trust.LAYER:
                names.run_layer(code, frame.f_globals)
            if code.co_qualname == "_ProtocolMeta.__instancecheck__":
                names.reflect()
            return None
        if frame.f_globals is vars(abc) and code.co_name.endswith("check__"):
            names.require_result(abc.get_cache_token, "what is registered with abstract classes")
            return self._mute(frame)
        if not is_reached:
            return self._enter_unreached(frame)
        if (key := (id(code), id(frame.f_globals))) not in self._waiting:
            lines, self._loads[id(code)], _ = reading_of(code)
            self._waiting[key] = dict(lines)
        frame.f_trace = self._line  # from Python 3.13, the next line does nothing without it
        frame.f_trace_opcodes = bool(self._loads[id(code)])
        for number in (code.co_firstlineno, frame.f_lineno):
            if number in self._waiting[key]:
                names.run_line(self._waiting[key].pop(number), frame)
        return self._line

    def _enter_unreached(self, frame: FrameType) -> Any:
        """The call has not reached this code through anything that is guarded."""
        code, package, caller = frame.f_code, package_of(frame.f_globals), frame.f_back
        is_ours = caller is not None and caller.f_trace != self._line  # our own code called it
        is_ours |= (package, code.co_name) in _FINALIZERS
        if package in _WARNERS:
            raise Unreplayable("it gives a warning", may_pass=True)
        if package in _IMPORTERS and not is_ours and code.co_name != "_handle_fromlist":
            raise Unreplayable("it imports a module", may_pass=True)
        if package in _IMPORTERS or (is_ours and package == "aakaar"):
            return self._mute(frame)
        if package == "contextlib" or (is_ours and is_library(frame.f_globals)):
            return None
        raise Unreplayable(f"it runs {code.co_qualname}, which it reaches in no way that is known")

    def _mute(self, frame: FrameType) -> Any:
        """Trust all that runs until this frame returns."""
        self._is_muted, frame.f_trace_lines = True, False
        return self._unmute

    def _unmute(self, frame: FrameType, event: str, _: object) -> Any:
        self._is_muted = event != "return"
        return self._unmute

    def _line(self, frame: FrameType, event: str, raised: Any) -> Any:
        if event == "opcode" and self._is_on:
            self._awaits_instruction = False
            if self._excerpts.containers:
                for load in self._loads[id(frame.f_code)].get(frame.f_lasti, ()):
                    self._attempt(self._excerpts.before, load, frame)
        elif event == "line" and self._is_on:
            self._missed_instructions |= self._awaits_instruction  # of the line before
            self._awaits_instruction = frame.f_trace_opcodes
            waiting = self._waiting[id(frame.f_code), id(frame.f_globals)]
            if line := waiting.pop(frame.f_lineno, None):
                self._attempt(self._names.run_line, line, frame)
        elif event == "exception" and self._is_on:
            self._attempt(self._note_exception, raised[0])
        return self._line

    def _note_exception(self, kind: type) -> None:
        """The call may catch it and go on, which is safe if the same call would raise it again."""
        if issubclass(kind, MemoryError | RecursionError | KeyboardInterrupt):
            raise Unreplayable(f"it meets a {kind.__name__}", may_pass=True)
        self._names.probes |= issubclass(kind, AttributeError | ImportError)
