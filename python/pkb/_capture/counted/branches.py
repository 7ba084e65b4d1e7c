"""Tells an assertion from other branches, by the bytecode that follows its condition."""

import dis
import functools
from types import CodeType, FrameType

_BEFORE_JUMP = ("COMPARE_OP", "TO_BOOL", "EXTENDED_ARG", "NOP")


def needed_outcome(frame: FrameType) -> bool | None:
    """The truth that the condition under way must have, if the other leads straight to a raise."""
    return _needed_outcome(frame.f_code, frame.f_lasti)


def _leaves(instruction: dis.Instruction) -> bool:
    jumps = instruction.opcode in (*dis.hasjrel, *dis.hasjabs)
    return jumps or instruction.opname.startswith(("RAISE", "RETURN", "YIELD"))


@functools.cache
def _needed_outcome(code: CodeType, offset: int) -> bool | None:
    instructions = [*dis.get_instructions(code)]

    def ends_in_raise(start: int) -> bool:
        ends = (each.opname for each in instructions if each.offset >= start and _leaves(each))
        return next(ends, None) == "RAISE_VARARGS"

    # The code may catch what it raises.
    if any(each.opname in ("CHECK_EXC_MATCH", "JUMP_IF_NOT_EXC_MATCH") for each in instructions):
        return None
    jump = next(i for i in instructions if i.offset >= offset and i.opname not in _BEFORE_JUMP)
    if not jump.opname.startswith("POP_JUMP") or not jump.opname.endswith(("TRUE", "FALSE")):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    raises = ends_in_raise(jump.argval), ends_in_raise(jump.offset + 1)
    return {(True, False): not jumps_if, (False, True): jumps_if}.get(raises)
