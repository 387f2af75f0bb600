"""What a module may ask for. Each limit is far above real programs, and input past it is refused quickly."""

MAX_TEXT_BYTES = 1 << 31
MAX_ARRAY_BYTES = 1 << 40
MAX_RANK = 64
MAX_TUPLE_DEPTH = 64
MAX_TUPLE_ELEMENTS = 100_000  # at all levels of one shape
MAX_OPERAND_DEPTH = 64  # operands and callees that are written in place, inside each other
MAX_CALL_DEPTH = 100
MAX_COMBINER_DEPTH = 3  # a reduce in the combiner of a reduce, and so on: each multiplies the code
MAX_INSTRUCTIONS = 1_000_000  # a callee's are counted at each call, as they are once it is inlined
MAX_DEVICES = 1 << 16
