"""Parses a PTX module and launches its kernel."""

import ctypes
import re
import struct

import numpy as np

from ptx_emulator.native import get_function_address, load_scheduler

NORMAL, BRANCH, EXIT, BARRIER, WARP_SYNC = range(5)
SPECIAL_REGISTERS = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid", "__local_depot")
DYNAMIC_SHARED_SIZE = "%dynamic_smem_size"
ERRORS = (
    "",
    "out-of-bounds access",
    "misaligned access",
    "deadlock at a warp synchronization",
    "shuffle from an inactive lane",
    "trap",
    "instruction limit exceeded",
    "block barrier that not all threads of the block reach",
)
COUNTERS = (
    "warp_instructions",
    "lane_instructions",
    "longest_warp",
    "global_requests",
    "global_sectors",
    "global_atomics",
    "shared_atomic_passes",
)
_FIELDS = ("execute", "kind", "guard", "is_guard_negated", "target", "offset", "range_hint")
INSTRUCTION = np.dtype([*((name, "i8") for name in _FIELDS), ("operands", "i8", 8)])
STATIC_SHARED_LIMIT, PARAMETER_LIMIT = 48 * 1024, 4096


class KernelFault(RuntimeError):
    """The launch would fail, or have undefined behavior, on a GPU."""


def _parse_literal(text: str) -> int | None:
    if re.fullmatch(r"0[fd][0-9A-Fa-f]+", text):
        return int(text[2:], 16)
    return int(text.rstrip("U"), 0) % 2**64 if re.fullmatch(r"-?\d\w*", text) else None


def _pack_parameter(value: object) -> bytes:
    """As CuPy passes scalars: Python int as int64, float as float64, NumPy scalars as they are."""
    if isinstance(value, np.generic):
        return value.tobytes()
    return struct.pack({bool: "?", int: "q", float: "d"}[type(value)], value)


class Kernel:
    """The one entry function of a PTX module. Grids and blocks are one-dimensional."""

    def __init__(self, ptx: str) -> None:
        ptx = re.sub(r"//.*", "", ptx)
        entry = re.search(r"\.entry (\w+)\((.*?)\)[^{]*\{(.*)\}", ptx, re.S)
        self.name, parameters, body = entry.groups()
        declarations = re.findall(
            r"\.param \.[usbf](\d+) (?:\.ptr.*? )?(\w+_param_\d+)", parameters
        )
        self._parameter_sizes = [int(bits) // 8 for bits, _ in declarations]
        self._constants = dict.fromkeys(
            [*SPECIAL_REGISTERS, *(name for _, name in declarations)], 0
        )
        self._constants[DYNAMIC_SHARED_SIZE] = 0
        self._buffers, self._shared_bytes, self._local_bytes = [], 0, 0
        self._declare_variables(ptx)
        self._decode(re.sub(r"__local_depot\d+", "__local_depot", body))
        if self._shared_bytes > STATIC_SHARED_LIMIT or sum(self._parameter_sizes) > PARAMETER_LIMIT:
            raise KernelFault(f"{self.name}: static shared memory or parameters exceed the limit")

    def _declare_variables(self, ptx: str) -> None:
        pattern = (
            r"\.(shared|local|const|global) \.align (\d+) \.b8\s+"
            r"([\w$]+)\[(\d*)\](?: = \{(.*?)\})?;"
        )
        declarations = sorted(
            re.findall(pattern, ptx, re.S), key=lambda declaration: not declaration[3]
        )  # Dynamic last.
        for space, alignment, name, size, values in declarations:
            if space == "shared":
                self._constants[name] = self._shared_bytes + -self._shared_bytes % int(alignment)
                self._shared_bytes = self._constants[name] + int(size or 0)
            elif space == "local":
                self._local_bytes = int(size) + -int(size) % 16
            else:
                buffer = np.zeros(int(size), np.uint8)
                initial = [int(v) for v in re.findall(r"\d+", values)]
                buffer[: len(initial)] = initial
                self._buffers.append(buffer)
                self._constants[name] = buffer.ctypes.data

    def _decode(self, body: str) -> None:
        statements, labels, self._statements = [], {}, []
        for text in re.sub(r"(?m)^\s*\.loc .*|^\s*[{}]|(?<=;)\s*\}", "", body).split(";"):
            while label := re.match(r"\s*([\w$]+):", text):
                labels[label[1]], text = len(statements), text[label.end() :]
            if (text := " ".join(text.split())) and not text.startswith("."):
                self._statements.append(text)
                statements.append(self._parse_statement(text))
        statements.append(self._parse_statement("ret"))
        for *_, operands, _ in statements:
            self._constants |= {
                o: value for o in operands if (value := _parse_literal(o)) is not None
            }
        registers = {name: index for index, name in enumerate(self._constants)}
        self._program = program = np.zeros(len(statements), INSTRUCTION)

        def get_index(name: str) -> int:
            if name not in registers and not re.fullmatch(
                r"_|%(p|r|rs|rd|f|fd)\d+|%SPL?|%?(temp|tmp|lhs|rhs|amt2|low|high|other)", name
            ):
                raise NotImplementedError(f"{self.name}: PTX operand {name} is not implemented")
            return registers.setdefault(name, len(registers))

        for record, (guard, opcode, operands, offset) in zip(program, statements, strict=True):
            name = opcode.split(".")[0]
            record["guard"] = get_index(guard.lstrip("@!")) if guard else -1
            record["is_guard_negated"], record["offset"] = "!" in guard, offset
            if name == "bra":
                record["kind"], record["target"] = BRANCH, labels[operands[0]]
            elif opcode == "bar.warp.sync":
                record["kind"], record["target"] = WARP_SYNC, get_index(operands[0])
            elif name in ("ret", "exit") or opcode in ("bar.sync", "barrier.sync"):
                record["kind"] = BARRIER if name.startswith("bar") else EXIT
            elif name not in ("membar", "fence"):
                record["execute"] = get_function_address(opcode)
                record["operands"][: len(operands)] = [get_index(operand) for operand in operands]
                if name in ("shfl", "vote"):
                    record["kind"], record["target"] = WARP_SYNC, get_index(operands[-1])
        program["operands"][list(labels.values()), 7] = (
            1  # Divergent lanes can reconverge at a label.
        )
        self._register_count = len(registers)

    @staticmethod
    def _parse_statement(text: str) -> tuple[str, str, list[str], int]:
        guard, opcode, rest = re.fullmatch(r"(@\S+)? ?(\S+) ?(.*)", text).groups("")
        offset = re.search(r"\+(-?\d+)\]", rest)
        operands = [
            part for part in re.split(r"[\s,{}\[\]|]+", re.sub(r"\+-?\d+\]", "]", rest)) if part
        ]
        if opcode.startswith("ld.param"):
            opcode = f"mov.{opcode.split('.')[-1]}"
        elif opcode.startswith("mov") and "{" in rest:
            opcode = (
                f"{'unpack' if rest.startswith('{') else 'pack'}.{len(operands) - 1}.{opcode[4:]}"
            )
        elif opcode.startswith("shfl") and "|" not in rest:
            operands.insert(1, "_")
        return guard, opcode, operands, int(offset[1]) if offset else 0

    def launch(
        self,
        grid_size: int,
        block_size: int,
        parameters: list,
        arrays: list[np.ndarray],
        dynamic_shared_bytes: int = 0,
        seed: int = 0,
        instruction_limit: int = 10**9,
    ) -> dict[str, int]:
        """Run the kernel and return its counters. It may access only the memory of `arrays`."""
        packed = [_pack_parameter(value) for value in parameters]
        if [len(value) for value in packed] != self._parameter_sizes:
            raise KernelFault(
                f"{self.name}: parameter sizes differ from the declared {self._parameter_sizes}"
            )
        if not (0 < grid_size < 2**31 and 0 < block_size <= 1024):
            raise KernelFault(
                f"{self.name}: invalid grid_size={grid_size} or block_size={block_size}"
            )
        self._constants[DYNAMIC_SHARED_SIZE] = dynamic_shared_bytes
        constants = np.array(list(self._constants.values()), np.uint64)
        start = len(SPECIAL_REGISTERS)
        constants[start : start + len(packed)] = np.array(
            [int.from_bytes(v, "little") for v in packed], np.uint64
        )
        bounds = [
            np.lib.array_utils.byte_bounds(array)
            for array in (*arrays, *self._buffers)
            if array.size
        ]
        ranges = np.array([(0, 0), *bounds], np.uint64)
        sizes = np.array(
            [
                grid_size,
                block_size,
                self._register_count,
                len(constants),
                self._shared_bytes + dynamic_shared_bytes,
                self._local_bytes,
                len(ranges),
                instruction_limit,
                seed,
            ]
        )
        program, counters = self._program.copy(), np.zeros(3 + len(COUNTERS), np.int64)
        block_order = np.random.default_rng(seed).permutation(grid_size)
        scheduler = load_scheduler()
        arguments = (program, constants, ranges, block_order, sizes, counters)
        scheduler.launch(*(ctypes.c_void_p(array.ctypes.data) for array in arguments))
        error, index, address, *counts = counters.tolist()
        if error:
            raise KernelFault(
                f"{self.name}: {ERRORS[error]} at `{self._statements[index]}` ({address=:#x})"
            )
        return dict(zip(COUNTERS, counts, strict=True))
