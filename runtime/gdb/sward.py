"""The `sward` commands for gdb. docs/debugging.md is their manual.

They only read memory, and call nothing in the program, so they work on a core file and while the
scheduler's locks are held. From the top: memory, the scheduler, stacks, stepping, core files
and the commands.
"""

from __future__ import annotations

import os
import re
import struct
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import groupby, islice
from typing import BinaryIO, NamedTuple

import gdb
import gdb.unwinder

WORD = 8
# How far from the end of its slot the pool may put a fiber.
MOST_STAGGER = 4096

# Memory


class Shape:
    """A type from the debug info. Its fields are found by name through any wrappers around them."""

    def __init__(self, type_: gdb.Type) -> None:
        self.type = type_.strip_typedefs()
        self.size: int = self.type.sizeof
        self._fields: dict[str, tuple[int, Shape] | None] = {}

    def _parts(self) -> Iterator[tuple[str | None, int, gdb.Type]]:
        """The name, offset and type of all that it contains, outermost first."""
        parts: deque[tuple[str | None, int, gdb.Type]] = deque([(None, 0, self.type)])
        while parts:
            _, offset, type_ = part = parts.popleft()
            yield part
            if type_.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
                for field in type_.fields():
                    if field.type is not None:
                        at = offset + (field.bitpos or 0) // 8
                        parts.append((field.name, at, field.type.strip_typedefs()))

    def _first(self, code: int) -> gdb.Type:
        return next(type_ for _, _, type_ in self._parts() if type_.code == code)

    def field(self, name: str) -> tuple[int, Shape] | None:
        if name not in self._fields:
            found = ((at, Shape(type_)) for called, at, type_ in self._parts() if called == name)
            self._fields[name] = next(found, None)
        return self._fields[name]

    @cached_property
    def target(self) -> Shape:
        """What the pointer inside points to, or an array's element."""
        is_array = self.type.code == gdb.TYPE_CODE_ARRAY
        return Shape((self.type if is_array else self._first(gdb.TYPE_CODE_PTR)).target())

    @cached_property
    def variants(self) -> dict[int, str]:
        fields = self._first(gdb.TYPE_CODE_ENUM).fields()
        return {field.enumval: str(field.name).rpartition("::")[2] for field in fields}


def read(address: int, length: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, length)) if length else b""


def read_int(address: int, size: int = WORD) -> int:
    return int.from_bytes(read(address, size), "little")


class Place(NamedTuple):
    """A value in the program. A cell, an atomic or an optional pointer reads as what it holds."""

    shape: Shape
    address: int

    def at(self, *path: str) -> Place:
        shape, address = self
        for name in path:
            field = shape.field(name)
            if field is None:
                raise gdb.GdbError(
                    f"{shape.type} has no field `{name}`: "
                    "are these commands from the program's version of sward?"
                )
            address, shape = address + field[0], field[1]
        return Place(shape, address)

    def number(self, *path: str) -> int:
        shape, address = self.at(*path)
        return read_int(address, shape.size)

    def variant(self, *path: str) -> str:
        return self.at(*path).shape.variants.get(self.number(*path), "?")

    def follow(self, *path: str) -> Place | None:
        address = self.number(*path)
        return Place(self.at(*path).shape.target, address) if address else None

    def deref(self, *path: str) -> Place:
        return Place(self.at(*path).shape.target, self.number(*path))

    def element(self, index: int) -> Place:
        """Of the array that starts here."""
        return Place(self.shape, self.address + index * self.shape.size)

    def resolved(self) -> Place:
        """With only the fields of the variants that its enums now hold."""
        value = gdb.Value(self.address).cast(self.shape.type.pointer()).dereference()
        return Place(Shape(value.type), self.address)

    def text(self, pointer: str, length: str) -> str:
        return read(self.number(pointer), self.number(length)).decode(errors="replace")


def chain(node: Place | None, *link: str) -> Iterator[Place]:
    """A list may have been stopped halfway through a change, so it may loop."""
    seen = set()
    while node is not None and node.address not in seen:
        seen.add(node.address)
        yield node
        node = node.follow(*link)


def listed(queue: Place) -> Iterator[Place]:
    return chain(queue.follow("head"), "link", "next")


# The scheduler


class Task:
    """A live task. One that has not started has no fiber."""

    def __init__(self, record: Place, fiber: Place | None = None) -> None:
        self.record, self.fiber = record, fiber
        self.id = record.number("id")

    @staticmethod
    def on(fibers: Iterable[Place | None]) -> Iterator[Task]:
        for fiber in fibers:
            if fiber and (record := fiber.follow("task")):
                yield Task(record, fiber)

    @property
    def name(self) -> str | None:
        name = self.record.follow("name")
        return name.text("ptr", "len") if name else None

    @property
    def site(self) -> str:
        site = self.record.deref("site")
        return f"{site.text('data_ptr', 'length')}:{site.number('line')}"

    @property
    def machine(self) -> Place | None:
        """The M that has it now."""
        return (
            self.fiber.follow("machine")
            if self.fiber and self.fiber.number("tenancy") % 2
            else None
        )

    @property
    def state(self) -> str:
        if self.fiber is None:
            return "new"
        if machine := self.machine:
            # The lowest bit is sysmon's request for the P.
            return "running" if machine.number("lease", "word") > 1 else "handed off"
        switch = self.fiber.variant("last_switch")
        if switch == "Parked" and not self.fiber.number("readied"):
            return "parked"
        return {"Preempted": "preempted", "Finished": "new"}.get(switch, "runnable")

    def __str__(self) -> str:
        name = self.name
        return f"task {self.id}" if name is None else f"task {self.id} {quoted(name)}"


def quoted(text: str) -> str:
    """As a Rust literal, so that no name can break a line or steer the terminal."""
    escapes = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
    shown = (escapes.get(c, c if c.isprintable() else f"\\u{{{ord(c):x}}}") for c in text)
    return '"' + "".join(shown) + '"'


@cache
def runtimes_symbol() -> tuple[gdb.Symbol, Shape]:
    name = "sward::sched::scheduler::RUNTIMES"
    with setting("language", "rust"):
        symbol = gdb.lookup_static_symbol(name) or gdb.lookup_global_symbol(name)
    if symbol is None or symbol.type is None:
        raise gdb.GdbError("No debug info for sward's types: build with `debug = true`.")
    return symbol, Shape(symbol.type)


def runtimes() -> list[Place]:
    symbol, shape = runtimes_symbol()
    if not gdb.selected_inferior().threads():
        raise gdb.GdbError("The program is not being run.")
    if (address := symbol.value().address) is None:
        raise gdb.GdbError("The list of runtimes has been optimized out.")
    return list(listed(Place(shape, int(address))))


def processors(runtime: Place) -> list[Place]:
    slots = runtime.deref("procs", "data_ptr")
    return [slots.element(index).deref("value") for index in range(runtime.number("created_procs"))]


def slabs(runtime: Place) -> Iterator[Place]:
    # How std marks a `OnceLock` as set is its own affair, but the first P's always is.
    is_set = runtime.deref("procs", "data_ptr").number("once")
    pool = runtime.at("stacks")
    while True:
        yield from listed(pool.at("shelves", "slabs"))
        if pool.number("next", "once") != is_set:
            return
        pool = pool.deref("next", "value")


def slot_starts(slab: Place) -> range:
    start, stride = slab.number("mapping", "start"), slab.number("plan", "stride")
    return range(start, start + slab.number("slots") * stride, stride)


def fibers(slab: Place, slots: Iterable[int]) -> Iterator[Place]:
    """Those that are built. Each lies near the end of its slot, and points back at the slab."""
    built, starts, shape = (
        slab.number("built"),
        slot_starts(slab),
        slab.at("idle", "head").shape.target,
    )
    pointer, offset = (
        slab.address.to_bytes(WORD, "little"),
        Place(shape, 0).at("slot", "slab").address,
    )
    for slot in (slot for slot in slots if built >> slot & 1):
        tail = starts[slot] + starts.step - shape.size - MOST_STAGGER
        if (found := read(tail, shape.size + MOST_STAGGER).rfind(pointer)) < 0:
            raise gdb.GdbError("The tasks' memory is missing: write core files with `sward gcore`.")
        yield Place(shape, tail + found - offset)


def stack_of(fiber: Place) -> range:
    return range(fiber.number("stack", "start"), fiber.number("stack", "end"))


def task_at(address: int) -> Task | None:
    """The task whose stack, or guard, holds `address`."""
    for slab in (slab for runtime in runtimes() for slab in slabs(runtime)):
        area = slot_starts(slab)
        if area.start <= address < area.stop:
            return next(Task.on(fibers(slab, [(address - area.start) // area.step])), None)
    return None


def started_tasks(runtime: Place) -> Iterator[Task]:
    for slab in slabs(runtime):
        yield from Task.on(fibers(slab, range(slab.number("slots"))))


def run_queue(queue: Place) -> Iterator[Place]:
    """The fibers in a `RunQueue`, which is a ring of crossbeam deques."""
    segments = queue.at("segments")
    first = Place(segments.shape.target, segments.address)
    count, head = segments.shape.size // first.shape.size, queue.number("head")
    for worker in (first.element((head + index) % count) for index in range(count)):
        ends, buffer = worker.deref("inner"), worker.at("buffer")
        slots, capacity = buffer.deref("ptr"), buffer.number("cap")
        for index in islice(range(ends.number("front"), ends.number("back")), capacity):
            yield slots.element(index % capacity).deref()


def yielders(ring: Place) -> Iterator[Place | None]:
    slots, front = ring.at("slots"), ring.number("front")
    first = Place(slots.shape.target, slots.address)
    count = slots.shape.size // first.shape.size
    for index in range((ring.number("back") - front) % count):
        yield first.element((front + index) % count).follow()


def local_lanes(p: Place) -> dict[str, list[Task]]:
    new = (task for lane in ("awaited", "queued") for task in listed(p.at("new_tasks", lane)))
    started = [
        *run_queue(p.at("local", "started")),
        *(fiber for part in ("due", "fibers") for fiber in listed(p.at("backlog", part))),
        *yielders(p.at("yielders", "ring")),
    ]
    return {
        "next": list(Task.on([p.follow("next")])),
        "started": list(Task.on(started)),
        "new": list(map(Task, new)),
    }


def global_lanes(runtime: Place) -> dict[str, list[Task]]:
    lanes = runtime.at("global", "lanes")
    return {
        "new": list(map(Task, listed(lanes.at("new")))),
        "ready": list(Task.on(listed(lanes.at("ready")))),
        "preempted": list(Task.on(listed(lanes.at("preempted")))),
    }


def census(runtime: Place) -> list[tuple[Task, str]]:
    """Every task, by id, with the M or queue that has it."""
    found = {
        task.id: (task, machine_name(machine) if (machine := task.machine) else "")
        for task in started_tasks(runtime)
    }
    queues = [(f"P{p.number('index')}", local_lanes(p)) for p in processors(runtime)]
    for owner, lanes in [*queues, ("global", global_lanes(runtime))]:
        for task in (task for lane in lanes.values() for task in lane if not task.machine):
            found[task.id] = (task, f"{owner} queue")
    return [found[id_] for id_ in sorted(found)]


def find_task(word: str) -> Task:
    """By id, or else by name."""
    tasks = [task for runtime in runtimes() for task, _ in census(runtime)]
    found = [task for task in tasks if str(task.id) == word]
    found = found or [task for task in tasks if task.name == word]
    if not found:
        raise gdb.GdbError(f"No task {quoted(word)}: see `sward tasks`.")
    if len(found) > 1:
        raise gdb.GdbError(f"{len(found)} tasks are named {quoted(word)}: give an id.")
    return found[0]


def machine_name(machine: Place) -> str:
    return f"M{machine.number('index')}"


def thread_of(machine: Place) -> gdb.InferiorThread | None:
    """By the kernel's id: a pthread id comes from the thread pointer, which may be a task's."""
    handle = machine.at("own_thread").resolved()
    if handle.shape.field("tid") is None:
        return None
    tid = handle.number("tid")
    return next((t for t in gdb.selected_inferior().threads() if t.ptid[1] == tid), None)


# Stacks


class SavedRegisters(NamedTuple):
    """What corosensei leaves at the stack pointer of a suspended coroutine."""

    names: tuple[str, ...]
    size: int


SAVED_REGISTERS = {
    "i386:x86-64": SavedRegisters(("rip", "rbx", "rbp"), 3 * WORD),
    "aarch64": SavedRegisters(("x19", "x29", "pc"), 4 * WORD),
}


class FrameId(NamedTuple):
    sp: gdb.Value
    pc: gdb.Value


class Graft(gdb.unwinder.Unwinder):
    """Makes a suspended stack look like the caller of a thread's newest frame.

    Loading the task's registers into a thread would do too, but not on a core file.
    """

    def __init__(self, host: gdb.Frame, saved_at: int) -> None:
        super().__init__("sward")
        self.host = (stack_pointer(host), host.pc())
        names, size = SAVED_REGISTERS[host.architecture().name()]
        self.saved_at = saved_at
        self.registers = {name: read_int(saved_at + WORD * i) for i, name in enumerate(names)}
        self.registers["rsp" if "rip" in names else "sp"] = saved_at + size

    def __call__(self, pending_frame: gdb.PendingFrame) -> gdb.UnwindInfo | None:
        sp, pc = pending_frame.read_register("sp"), pending_frame.read_register("pc")
        if (int(sp), int(pc)) != self.host:
            return None
        # gdb gives up on a caller whose stack lies below its callee's.
        info = pending_frame.create_unwind_info(FrameId(gdb.Value(self.saved_at).cast(sp.type), pc))
        for name, number in self.registers.items():
            info.add_saved_register(name, gdb.Value(number).cast(sp.type))
        return info


@contextmanager
def setting(name: str, value: str) -> Iterator[None]:
    before = gdb.parameter(name)
    gdb.execute(f"set {name} {value}", to_string=True)
    try:
        yield
    finally:
        gdb.execute(f"set {name} {before}", to_string=True)


@contextmanager
def selection_kept() -> Iterator[None]:
    thread, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        yield
    finally:
        thread.switch()
        frame.select()


@contextmanager
def grafted(saved_at: int) -> Iterator[list[gdb.Frame]]:
    graft = Graft(gdb.newest_frame(), saved_at)
    unwinders = gdb.selected_inferior().progspace.frame_unwinders
    unwinders.insert(0, graft)
    gdb.invalidate_cached_frames()
    try:
        yield list(callers(inlined_with(gdb.newest_frame())[-1]))
    finally:
        unwinders.remove(graft)
        gdb.invalidate_cached_frames()


def stack_pointer(frame: gdb.Frame) -> int:
    return int(frame.read_register("sp"))


def callers(frame: gdb.Frame) -> Iterator[gdb.Frame]:
    while (older := frame.older()) is not None:
        yield (frame := older)


def inlined_with(frame: gdb.Frame) -> list[gdb.Frame]:
    """The frame, and those that it is inlined into. The last is a real one."""
    frames = [frame]
    while frames[-1].type() == gdb.INLINE_FRAME:
        frames.append(next(callers(frames[-1])))
    return frames


def own_frames(frames: Iterable[gdb.Frame], fiber: Place) -> list[gdb.Frame]:
    """Up to the base of the fiber's stack, or none if they never reach that stack."""
    stack = stack_of(fiber)
    own: list[gdb.Frame] = []
    entered = False
    for frame in frames:
        # The newest frames may be a signal handler's, or have overflowed.
        if entered and stack_pointer(frame) not in stack:
            break
        entered = entered or stack_pointer(frame) in stack
        own.append(frame)
    return own if entered else []


@contextmanager
def frames_of(task: Task) -> Iterator[list[gdb.Frame]]:
    """The task's frames, newest first, which can be selected meanwhile."""
    if task.fiber is None or task.state == "new":
        raise gdb.GdbError(f"No stack: {task} has not started. It was spawned at {task.site}.")
    with selection_kept():
        if (machine := task.machine) and (thread := thread_of(machine)):
            thread.switch()
            newest = gdb.newest_frame()
            if frames := own_frames([newest, *callers(newest)], task.fiber):
                yield frames
                return
        saved_at = task.fiber.number("coroutine", "stack_ptr")
        if not saved_at:
            raise gdb.GdbError(f"No stack: an M is in the middle of switching {task} in or out.")
        with grafted(saved_at) as frames:
            yield own_frames(frames, task.fiber)


def is_programs(frame: gdb.Frame) -> bool:
    """Whether it is neither sward's, nor the standard library's, nor libc's."""
    library = re.match(r"<?(sward|sward_netpoll|corosensei|std|core|alloc)::", frame.name() or "")
    in_libc = "/libc.so" in (gdb.solib_name(frame.pc()) or "")
    return frame.function() is not None and not library and not in_libc


def locals_of(frame: gdb.Frame) -> Iterator[str]:
    """As `info locals`, which aborts gdb 13 on an enum whose variant it cannot work out."""
    block: gdb.Block | None = frame.block() if frame.function() else None
    while block is not None:
        for symbol in (symbol for symbol in block if symbol.is_variable):
            try:
                value = symbol.value(frame)
                shown = "<optimized out>"
                if not value.type.dynamic:
                    # std's pretty printers complain about a value that has parts missing.
                    shown = value.format_string(raw=value.is_optimized_out)
            except gdb.error as error:
                shown = f"<{error}>"
            yield from f"{symbol.name} = {shown}".splitlines()
        block = None if block.function else block.superblock


def show_frame(frame: gdb.Frame, number: int, with_locals: bool) -> None:
    header = gdb.execute(f"frame apply level {frame.level()} echo", to_string=True)
    print(re.sub(r"#\d+ +", f"#{number:<2} ", header, count=1), end="")
    if with_locals:
        # gdb prints values in the language of the selected frame.
        frame.select()
        for line in locals_of(frame):
            print(f"        {line}")


# Stepping


def current_task_id() -> int:
    task = task_at(stack_pointer(gdb.newest_frame()))
    return task.id if task else 0


class Waypoint(gdb.Breakpoint):
    """Unlike the breakpoints behind gdb's own stepping, it is tied to no thread."""

    def __init__(self, pc: int, has_arrived: Callable[[], bool]) -> None:
        super().__init__(f"*{pc:#x}", internal=True)
        self.silent = True
        self.has_arrived = has_arrived
        self.reached = False

    def stop(self) -> bool:
        self.reached = self.has_arrived()
        return self.reached


def functions_at(pc: int) -> list[tuple[int, int, str]]:
    """The function at `pc` and those inlined there, outermost first: start, end and name."""
    functions = []
    block = gdb.block_for_pc(pc)
    while block is not None:
        if block.function is not None:
            functions.append((block.start, block.end, block.function.name))
        block = block.superblock
    return functions[::-1]


def line_starts(frames: list[gdb.Frame]) -> Iterator[int]:
    """Where a line starts in any of these frames, which share one real frame."""
    # A caller's pc may already be past the end of its function.
    is_caller = frames[-1] not in inlined_with(gdb.newest_frame())
    ours = functions_at(frames[0].pc() - is_caller)[: len(frames)]
    pc, end, _ = ours[0]
    while pc < end:
        line, functions = gdb.find_pc_line(pc), functions_at(pc)
        callees = [function for function in functions if function not in ours]
        if line.line and (not callees or callees[0][0] == pc):
            yield pc
        pc = max(line.last or 0, pc) + 1


def advance(to_next_line: bool) -> None:
    """Runs until the selected frame returns, or reaches another line, on whichever thread.

    A frame's identity is its place on a stack, which moves from M to M with its task.
    """
    start, task = gdb.selected_frame(), current_task_id()
    frames, line = inlined_with(start), start.find_sal().line
    caller = next((f for f in callers(frames[-1]) if f.type() != gdb.TAILCALL_FRAME), None)
    if caller is None:
        raise gdb.GdbError("This is the outermost frame.")
    outer, places = [*frames[1:], *inlined_with(caller)], {caller.pc()}
    if start.function() is not None and (to_next_line or len(frames) > 1):
        places.update(line_starts(frames))

    def has_arrived() -> bool:
        here = gdb.newest_frame()
        if here == start:
            arrived = to_next_line and here.find_sal().line != line
        else:
            # A return may land in the middle of some function that is inlined in the caller.
            arrived = here in outer or inlined_with(here)[-1] == outer[-1]
        return arrived and current_task_id() == task

    waypoints: list[Waypoint] = []
    try:
        waypoints.extend(Waypoint(pc, has_arrived) for pc in places)
        gdb.execute("continue")
        if any(waypoint.reached for waypoint in waypoints):
            gdb.execute("frame")
    finally:
        for waypoint in waypoints:
            waypoint.delete()


# Core files


def task_memory() -> Iterator[range]:
    """Each built slot but for its guard. glibc lists even idle ones with its threads."""
    for slab in (slab for runtime in runtimes() for slab in slabs(runtime)):
        for fiber in fibers(slab, range(slab.number("slots"))):
            yield range(stack_of(fiber).start, fiber.address + fiber.shape.size)


def loaded_segments(core: BinaryIO) -> Iterator[tuple[range, int]]:
    """The addresses of each, and its offset in the ELF file."""
    pt_load = 1
    table, entry_size, count = struct.unpack("<32xQ14xHH", core.read(58))
    core.seek(table)
    for _ in range(count):
        kind, offset, address, size = struct.unpack_from("<I4xQQ8xQ", core.read(entry_size))
        if kind == pt_load:
            yield range(address, address + size), offset


def complete_core(core: BinaryIO) -> None:
    """`gcore` gives up on a mapping at its first unreadable page, and a slab's guards are such."""
    segments = sorted(loaded_segments(core), key=lambda segment: segment[0].start)
    starts = [addresses.start for addresses, _ in segments]
    for memory in task_memory():
        # Most of a stack has never been touched, and can stay a hole in the file.
        used = read(memory.start, len(memory)).lstrip(b"\0")
        address = memory.stop - len(used)
        while used:
            addresses, offset = segments[bisect(starts, address) - 1]
            if address not in addresses:
                raise gdb.GdbError("The core file has no room for stacks: see coredump_filter.")
            core.seek(offset + address - addresses.start)
            written = core.write(used[: addresses.stop - address])
            used, address = used[written:], address + written


# The commands

# Of a queue's tasks `sward procs` names this many. `sward tasks` has them all.
SHOWN_PER_LANE = 8


def command(usage: str, pattern: str = "") -> Callable[[Callable[..., None]], None]:
    """Registers a subcommand. The groups of `pattern` are its arguments."""

    def register(run: Callable[..., None]) -> None:
        class Subcommand(gdb.Command):
            __doc__ = f"{run.__doc__}\nUsage: sward {usage}"

            def invoke(self, argument: str, from_tty: bool) -> None:
                match = re.fullmatch(pattern, argument.strip())
                if match is None:
                    raise gdb.GdbError(f"Usage: sward {usage}")
                try:
                    run(*match.groups())
                except gdb.error as error:
                    raise gdb.GdbError(str(error)) from None

        Subcommand(f"sward {usage.split()[0]}", gdb.COMMAND_USER)

    return register


class Prefix(gdb.Command):
    """Look at the tasks, Ps and Ms of a sward runtime, and step through one task.
    TASK stands for a task's id or name. Quote a name that has spaces in it."""

    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument:
            raise gdb.GdbError(f"No command `sward {argument}`: see `help sward`.")
        gdb.execute("help sward")


Prefix("sward", gdb.COMMAND_USER, prefix=True)

TASK = r"""("(?:[^"\\]|\\.)*"|\S+)"""


def task_argument(word: str) -> Task:
    return find_task("".join(gdb.string_to_argv(word)))


def each_runtime() -> Iterator[Place]:
    """Heads the output for each, if there are several."""
    found = runtimes()
    if not found:
        print("No sward runtime is running.")
    for runtime in found:
        if len(found) > 1:
            print(f"Runtime {runtime.number('id')}:")
        yield runtime


@command("tasks")
def show_tasks() -> None:
    """List every task: its state, what it waits for, and where it was spawned.
    A star marks the task on the selected thread."""
    for runtime in each_runtime():
        tasks, current = census(runtime), current_task_id()
        rows = [(" ", "Id", "Name", "State", "Where", "Waits for", "Spawned at")]
        # What a joiner parks on lies on its own stack.
        parkers = ((task.record.number("joiner"), task.id) for task, _ in tasks)
        joiners = ((task_at(parker), joined) for parker, joined in parkers if parker)
        joins = {joiner.id: f" of task {joined}" for joiner, joined in joiners if joiner}
        for task, where in tasks:
            state, name, wait = task.state, task.name, "-"
            if task.fiber and state == "parked":
                wait = re.sub("(?<=.)(?=[A-Z])", " ", task.fiber.variant("reason")).lower()
                wait += joins.get(task.id, "")
            mark, name = "*" if task.id == current else " ", "-" if name is None else quoted(name)
            rows.append((mark, str(task.id), name, state, where or "-", wait, task.site))
        widths = [max(map(len, column)) for column in zip(*rows)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def show_lanes(lanes: dict[str, list[Task]]) -> None:
    for lane, tasks in lanes.items():
        if tasks:
            more = f", and {len(tasks) - SHOWN_PER_LANE} more" * (len(tasks) > SHOWN_PER_LANE)
            print(f"    {lane}: {', '.join(map(str, tasks[:SHOWN_PER_LANE]))}{more}")


@command("procs")
def show_procs() -> None:
    """Show each P with its M, task and queue, then the global queue and the Ms without a P."""
    for runtime in each_runtime():
        running = {m.address: task for task in started_tasks(runtime) if (m := task.machine)}
        machines = {
            machine.address: (machine, f"{machine_name(machine)} (thread {thread.num})")
            for machine in chain(runtime.follow("machines"), "older")
            if (thread := thread_of(machine))
        }
        for p in processors(runtime):
            owner, index = p.number("owner"), p.number("index")
            if owner in machines:
                doing = f"runs {running[owner]}" if owner in running else "is in the scheduler"
                print(f"P{index}: {machines.pop(owner)[1]} {doing}")
            else:
                print(
                    f"P{index}: {'no M' if index < runtime.number('active_procs') else 'retired'}"
                )
            show_lanes(local_lanes(p))
        lanes = global_lanes(runtime)
        print("Global queue:" if any(lanes.values()) else "Global queue: empty")
        show_lanes(lanes)
        print("Ms without a P:")
        for address, (machine, name) in reversed(machines.items()):
            idle = "is the rescuer" if machine.number("is_rescuer") else "has no task"
            print(f"    {name} {f'is in {running[address]}' if address in running else idle}")


@command("bt TASK [all|full]", rf"{TASK}(?: +(all|full))?")
def show_backtrace(word: str, detail: str | None) -> None:
    """Print a task's backtrace: the program's frames with their locals, and what they called.
    `all` unfolds the frames of sward and the standard library, and `full` adds their locals."""
    task = task_argument(word)
    with frames_of(task) as frames:
        print(f"{task}, {task.state}:")
        own = {number for number, frame in enumerate(frames) if is_programs(frame)}
        unfold = detail is not None or not own
        runs = groupby(range(len(frames)), lambda n: unfold or n in own or n + 1 in own)
        for is_shown, (*numbers,) in runs:
            if is_shown or len(numbers) == 1:
                for n in numbers:
                    show_frame(frames[n], n, n in own or detail == "full")
            else:
                print(f"#{numbers[0]}-{numbers[-1]} in sward or the standard library")


@command("frame TASK NUMBER|FUNCTION COMMAND", rf"{TASK} +(\S+) +(.+)")
def run_in_frame(word: str, which: str, line: str) -> None:
    """Run a command that only looks, such as `print`, in one frame of a task."""
    task = task_argument(word)
    with frames_of(task) as frames:
        found = (f for number, f in enumerate(frames) if which in (str(number), f.name()))
        if (frame := next(found, None)) is None:
            raise gdb.GdbError(f"No frame {which} in {task}.")
        frame.select()
        gdb.execute(line)


@command("break TASK LOCATION [if CONDITION]", rf"{TASK} +(.+?)(?: +if +(.+))?")
def break_in_task(word: str, location: str, condition: str | None) -> None:
    """Set a breakpoint that stops only one task. An id need not be in use yet."""
    task = int(word) if word.isdecimal() else task_argument(word).id
    also = f" && ({condition})" if condition else ""
    gdb.execute(f"break {location} if $sward_task() == {task}{also}")


@command("next")
def next_line() -> None:
    """Like `next`, but follow the task if it moves to another M."""
    advance(to_next_line=True)


@command("finish")
def finish_frame() -> None:
    """Like `finish`, but follow the task if it moves to another M."""
    advance(to_next_line=False)


@command("gcore FILE", r"(.+)")
def write_core(path: str) -> None:
    """Like `gcore`, which by itself loses the tasks' stacks on Linux 6.13 and later."""
    gdb.execute(f"gcore {path}")
    with open(os.path.expanduser(path), "r+b") as core:
        complete_core(core)
    print("Added the tasks' stacks and thread-locals.")


class CurrentTask(gdb.Function):
    """The id of the task on the selected thread, or 0 outside a task.
    Usage: $sward_task()"""

    def invoke(self, *arguments: gdb.Value) -> int:
        return current_task_id()


CurrentTask("sward_task")
gdb.events.new_objfile.connect(lambda _: runtimes_symbol.cache_clear())
