"""A vectorized bytecode interpreter that evaluates formulas on blocks of rules.

One kernel serves every formula, so no machine code is generated for any of them.
"""

import math

import numpy as np

from massest._utils._jit import kernel

# The opcodes. WEIGH is a product that is 0 if its left operand is 0.
ADD = 0
MULTIPLY = 1
DIVIDE = 2
WEIGH = 3
MAX = 4
MIN = 5
POWER = 6
SQRT = 7
ABS = 8
EXP = 9
LOG = 10
LOG_NEAR_ONE = 11
DETERMINANT = 12
STORE = 13

# The operands are registers. The target is a register, or an output row for STORE.
INSTRUCTION_DTYPE = np.dtype(
    [("opcode", np.int64), ("target", np.int64), ("left", np.int64), ("right", np.int64)]
)

# Registers 0 to 3 hold the counts, and this one holds the log p-value of Fisher's exact test.
FISHER_REGISTER = 4

# The number of rules per register. Longer registers amortize the dispatch but leave the cache.
_REGISTER_LENGTH = 1000
_DEKKER_SPLITTER = 2.0**27 + 1


@kernel(inline="always")
def _compute_product_error(x: float, y: float) -> float:
    """Return the exact product of ``x`` and ``y`` minus its float64 value (Dekker's algorithm)."""
    x_high = x * _DEKKER_SPLITTER - (x * _DEKKER_SPLITTER - x)
    y_high = y * _DEKKER_SPLITTER - (y * _DEKKER_SPLITTER - y)
    x_low = x - x_high
    y_low = y - y_high
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low


@kernel
def _apply_operation(opcode: int, out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Apply one elementwise operation to the operands ``x`` and ``y``.

    Parameters
    ----------
    opcode : int
        Any opcode except DETERMINANT. Unary operations ignore ``y``.
    out : ndarray of shape (n_rules,), dtype=float64
        Receives the result.
    x, y : ndarray of shape (n_values,), dtype=float64
        The operands, with n_values >= n_rules.
    """
    if opcode == ADD:
        for i in range(len(out)):
            out[i] = x[i] + y[i]
    elif opcode == MULTIPLY:
        for i in range(len(out)):
            out[i] = x[i] * y[i]
    elif opcode == DIVIDE:
        for i in range(len(out)):
            out[i] = x[i] / (y[i] + 0.0)  # x / -0.0 would have the wrong sign.
    elif opcode == WEIGH:  # 0 log 0 is 0.
        for i in range(len(out)):
            product = x[i] * y[i]
            out[i] = product if x[i] != 0 else 0.0
    elif opcode in (MAX, MIN):
        for i in range(len(out)):
            a = x[i]
            b = y[i]
            out[i] = a if ((a > b) == (opcode == MAX) or a != a) and b == b else b
    elif opcode == SQRT:
        for i in range(len(out)):
            out[i] = np.sqrt(x[i])
    elif opcode == LOG_NEAR_ONE:  # y is x - 1, with the digits that x has lost.
        for i in range(len(out)):
            out[i] = math.log1p(y[i]) if abs(y[i]) < 1e-3 else np.log(x[i])
    elif opcode == ABS:
        for i in range(len(out)):
            out[i] = abs(x[i])
    elif opcode == STORE:
        for i in range(len(out)):
            out[i] = x[i]
    else:
        for i in range(len(out)):
            a = x[i]
            out[i] = np.log(a) if opcode == LOG else np.exp(a) if opcode == EXP else a ** y[i]


@kernel
def run_program(
    instructions: np.ndarray,
    constants: np.ndarray,
    counts: np.ndarray,
    log_p: np.ndarray,
    out: np.ndarray,
    offset: int,
) -> None:
    """Execute ``instructions`` for each rule, and write the scores to ``out``.

    Parameters
    ----------
    instructions : ndarray of shape (n_instructions,), dtype=INSTRUCTION_DTYPE
    constants : ndarray of shape (n_registers,), dtype=float64
        The initial value of each register.
    counts : ndarray of shape (n_rules, 4), dtype=float64
    log_p : ndarray of shape (n_rules,) or (0,), dtype=float64
        Fisher's log p-values; empty if no instruction reads them.
    out : ndarray of shape (n_formulas, n_columns), dtype=float64
        The columns from ``offset`` to ``offset + n_rules`` are written.
    offset : int
    """
    registers = np.empty((len(constants), min(_REGISTER_LENGTH, len(counts))))
    for register in range(len(constants)):
        for i in range(registers.shape[1]):
            registers[register, i] = constants[register]
    for start in range(0, len(counts), _REGISTER_LENGTH):
        block = counts[start : start + _REGISTER_LENGTH]
        block_size = len(block)
        for i in range(block_size):
            for cell in range(4):
                registers[cell, i] = block[i, cell]
        for i in range(block_size if len(log_p) else 0):
            registers[FISHER_REGISTER, i] = log_p[start + i]
        for index in range(len(instructions)):
            instruction = instructions[index]
            opcode = instruction["opcode"]
            target = instruction["target"]
            x = registers[instruction["left"]]
            y = registers[instruction["right"]]
            if opcode == STORE:
                _apply_operation(
                    opcode, out[target, offset + start : offset + start + block_size], x, y
                )
            elif opcode == DETERMINANT:
                # Compensated products keep the difference accurate when they exceed 2**53.
                determinants = registers[target]
                for i in range(block_size):
                    a = registers[0, i]
                    b = registers[1, i]
                    c = registers[2, i]
                    d = registers[3, i]
                    determinants[i] = (a * d - b * c) + (
                        _compute_product_error(a, d) - _compute_product_error(b, c)
                    )
            else:
                _apply_operation(opcode, registers[target, :block_size], x, y)
