"""C source for each PTX opcode, following the PTX ISA. `R(k)` is operand k's register, by lane."""

import re

TYPE = re.compile(r"[usbf](8|16|32|64)|pred")
SPACES = {"global": "GLOBAL", "const": "GLOBAL", "shared": "SHARED", "local": "LOCAL"}
COMPARISONS = {
    "eq": "a == b",
    "ne": "a < b || a > b",
    "lt": "a < b",
    "le": "a <= b",
    "gt": "a > b",
    "ge": "a >= b",
    "lo": "a < b",
    "ls": "a <= b",
    "hi": "a > b",
    "hs": "a >= b",
    "equ": "!(a < b || a > b)",
    "neu": "a != b",
    "ltu": "!(a >= b)",
    "leu": "!(a > b)",
    "gtu": "!(a <= b)",
    "geu": "!(a < b)",
    "nan": "a != a || b != b",
    "num": "a == a && b == b",
}
ROUNDINGS = {"rzi": "trunc", "rmi": "floor", "rpi": "ceil", "rni": "nearbyint"}
ATOMICS = {
    "add": "old + a",
    "min": "a < old ? a : old",
    "max": "a > old ? a : old",
    "and": "old & a",
    "or": "old | a",
    "xor": "old ^ a",
    "exch": "a",
    "cas": "old == a ? b : old",
}
SHUFFLES = {
    "bfly": "lane ^ step",
    "up": "lane - step",
    "down": "lane + step",
    "idx": "first | (step & ~segment)",
}


def get_c_type(ptx_type: str) -> str:
    return "u8" if ptx_type == "pred" else ptx_type.replace("b", "u")


def read_operand(position: int, c_type: str) -> str:
    return (
        f"to_{c_type}(R({position})[lane])"
        if c_type[0] == "f"
        else f"({c_type})R({position})[lane]"
    )


def to_bits(expression: str, c_type: str) -> str:
    return f"from_{c_type}({expression})" if c_type[0] == "f" else f"(u64)({c_type})({expression})"


def generate_memory_access(name: str, modifiers: list[str], c_type: str) -> str:
    space = next((SPACES[modifier] for modifier in modifiers if modifier in SPACES), "GENERIC")
    count = next((int(modifier[1]) for modifier in modifiers if modifier in ("v2", "v4")), 1)
    position = {"ld": count, "atom": 1}.get(name, 0)
    if name == "ld":
        action = "".join(
            f"R({k})[lane] = {to_bits(f'element[{k}]', c_type)};" for k in range(count)
        )
    elif name == "st":
        action = "".join(f"element[{k}] = {read_operand(k + 1, c_type)};" for k in range(count))
    else:
        update = next(ATOMICS[modifier] for modifier in modifiers if modifier in ATOMICS)
        action = (
            f"{c_type} old = *element, a = {read_operand(position + 1, c_type)}, "
            f"b = {read_operand(position + 2, c_type)}; *element = {update};"
        )
        action += f"R(0)[lane] = {to_bits('old', c_type)};" * (name == "atom")
    return (
        f"u8 *pointers[32]; if (!resolve_addresses(warp, instruction, mask, {position}, {space}, "
        f"{count} * sizeof({c_type}), {int(name in ('atom', 'red'))}, pointers)) return;"
        f"EACH_LANE {{ {c_type} *element = ({c_type} *)pointers[lane]; {action} }}"
    )


def generate_warp_operation(name: str, mode: str) -> str:
    if name == "vote":
        result = {"ballot": "votes", "any": "votes != 0", "all": "votes == mask"}[mode]
        ballot = "u32 votes = 0; EACH_LANE votes |= (u32)(R(1)[lane] & 1) << lane;"
        return f"{ballot} EACH_LANE R(0)[lane] = {result};"
    is_valid = "source >= last" if mode == "up" else "source <= last"
    return f"""u64 values[32]; memcpy(values, R(2), sizeof values);
      EACH_LANE {{
        int step = R(3)[lane] & 31, segment = R(4)[lane] >> 8 & 31, first = lane & segment;
        int last = first | (R(4)[lane] & 31 & ~segment);
        int source = {SHUFFLES[mode]}, is_valid = {is_valid};
        if (!is_valid) source = lane;
        if (!(mask >> source & 1)) warp->counters->error = INACTIVE_LANE;
        R(0)[lane] = (u32)values[source], R(1)[lane] = is_valid;
      }}"""


def get_conversion(modifiers: list[str], source: str, target: str) -> str:
    rounding = next((ROUNDINGS[modifier] for modifier in modifiers if modifier in ROUNDINGS), "")
    if source[0] != "f" or target[0] == "f":
        return f"{rounding}(a)"
    bits = int(target[1:]) - (target[0] == "s")  # Conversions from floating point saturate.
    low, high = f"-0x1p{bits}" if target[0] == "s" else "0.0", f"{2**bits - 1}ull"
    nan = "1ull << 63" if target[1:] == "64" else "1u << 31" if source == "f64" else "0"
    converted = f"(u64)({target}){rounding}(a < {low} ? {low} : a)"
    return f"a != a ? {nan} : a >= 0x1p{bits} ? {high} : {converted}"


def get_expression(name: str, modifiers: list[str], c_type: str) -> str:
    """The result in terms of the operands a, b and c, which have the instruction's last type."""
    bits, is_float, suffix = int(c_type[1:]), c_type[0] == "f", "f" * (c_type == "f32")
    wide = "(__int128)" if c_type[0] == "s" else "(unsigned __int128)"
    product = "a * b" if is_float else f"({wide}a * b >> {bits * ('hi' in modifiers)})"
    shift = "(u32)R(2)[lane]"
    field = "((R({0})[lane] & 255) >= 64 ? ~0ull : (1ull << (R({0})[lane] & 255)) - 1)".format
    extracted = f"((u64)a >> (b & 63) & {field(3)})"
    expressions = {
        "mov": "a",
        "add": "a + b",
        "sub": "a - b",
        "neg": "-a",
        "mul": product,
        "mad": f"{product} + R(3)[lane]",
        "fma": f"fma{suffix}(a, b, c)",
        "rcp": "1 / a",
        "sqrt": f"sqrt{suffix}(a)",
        "copysign": "copysign(b, a)",
        "div": "a / b" if is_float else "b == 0 ? -1 : b == -1 && b < 0 ? -a : a / b",
        "rem": "b == 0 ? -1 : b == -1 && b < 0 ? 0 : a % b",
        "abs": "fabs(a)" if is_float else "a < 0 ? -a : a",
        "min": "a == b && signbit(a) ? a : fmin(b, a)" if is_float else "a < b ? a : b",
        "max": "a == b && !signbit(a) ? a : fmax(b, a)" if is_float else "a > b ? a : b",
        "and": "a & b",
        "or": "a | b",
        "xor": "a ^ b",
        "not": "!(a & 1)" if "pred" in modifiers else "~a",
        "shl": f"{shift} >= {bits} ? 0 : (u64)a << {shift}",
        "shr": f"{shift} >= {bits} ? (a < 0 ? -1 : 0) : a >> {shift}",
        "selp": "R(3)[lane] & 1 ? a : b",
        "popc": "__builtin_popcountll(a)",
        "clz": f"a ? __builtin_clzll(a) - {64 - bits} : {bits}",
        "brev": f"({{ u64 r = 0;"
        f" for (int k = 0; k < {bits}; k++) r = r << 1 | (a >> k & 1); r; }})",
        "bfi": f"b & ~({field(4)} << (c & 63)) | (a & {field(4)}) << (c & 63)",
        "bfe": extracted if c_type[0] == "u" else f"(s64)({extracted} << (64 - c)) >> (64 - c)",
        "shf": "((u64)b << 32 | a) << (c & 31) >> 32"
        if "l" in modifiers
        else "((u64)b << 32 | a) >> (c & 31)",
        "prmt": "({ u32 r = 0; for (int k = 0; k < 4; k++) { u32 s = c >> 4 * k;"
        " u8 v = ((u64)b << 32 | a) >> 8 * (s & 7);"
        " r |= (u32)(u8)(s & 8 ? (s8)v >> 7 : v) << 8 * k; } r; })",
    }
    return expressions[name]


def generate_body(opcode: str) -> str:
    """Raises KeyError for an opcode that is not implemented."""
    name, *modifiers = opcode.split(".")
    types = [get_c_type(modifier) for modifier in modifiers if TYPE.fullmatch(modifier)]
    if name == "trap":
        return "warp->counters->error = TRAP;"
    if name in ("ld", "st", "atom", "red"):
        return generate_memory_access(name, modifiers, types[0])
    if name in ("shfl", "vote"):
        return generate_warp_operation(name, modifiers[1])
    if {"rz", "rm", "rp", "sat", "cc", "clamp"} & set(modifiers) or not types:
        raise KeyError(opcode)
    source, target = types[-1], types[0]
    if name in ("pack", "unpack"):  # The parser's names for mov with a vector operand.
        count = int(modifiers[0])
        width = int(source[1:]) // count
        parts = [
            (
                f"(R({k + 1})[lane] & (1ull << {width}) - 1) << {k * width}",
                f"R({k})[lane] = value >> {k * width} & (1ull << {width}) - 1;",
            )
            for k in range(count)
        ]
        if name == "pack":
            return f"EACH_LANE R(0)[lane] = {' | '.join(part for part, _ in parts)};"
        return f"EACH_LANE {{ u64 value = R({count})[lane]; {''.join(part for _, part in parts)} }}"
    if name == "cvta":
        expression = (
            "a"
            if "shared" not in modifiers
            else f"a {'-' if 'to' in modifiers else '+'} (u64)warp->shared"
        )
    elif name == "cvt":
        expression = get_conversion(modifiers, source, target)
    elif name == "setp":
        if {"and", "or", "xor"} & set(modifiers):
            raise KeyError(opcode)
        expression, target = COMPARISONS[modifiers[0]], "u8"
    else:
        expression = get_expression(name, modifiers, source)
        target = f"{source[0]}{2 * int(source[1:])}" if "wide" in modifiers else source
    operands = ", ".join(
        f"{letter} = {read_operand(k + 1, source)}" for k, letter in enumerate("abc")
    )
    return f"EACH_LANE {{ {source} {operands}; R(0)[lane] = {to_bits(expression, target)}; }}"
