"""Whatever text it is given, the stage gives a result or a KernelError, and wgpu survives the result."""

import random
import re
from contextlib import suppress

from support import naga
from support.fuzzing import FUZZ_SCALE
from support.wgsl import adapted
from support.wgsl_cases import CASES

from hfkernels._errors import KernelError
from hfkernels._wgsl.lint import browser_problems

ROUNDS = 1500 * FUZZ_SCALE
SEEDS = [re.findall(r"\s+|\w+|.", case.wgsl) for case in CASES.values()]
PIECES = sorted({piece for seed in SEEDS for piece in seed})
ODD_PIECES = [
    "0",
    "-1",
    "4294967295u",
    "1e999",
    "0x",
    "1" * 30,
    "é",
    "/*",
    "//",
    "\r",
    "<>",
    "()",
    "[]",
    "{}",
    ">>=",
    "_",
]


def mutant(rng):
    pieces = list(rng.choice(SEEDS))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(pieces))
        kind = rng.randrange(6)
        if kind == 0:
            pieces[at : at + rng.randint(1, 4)] = [" "]
        elif kind == 1:
            pieces.insert(at, rng.choice(ODD_PIECES + PIECES))
        elif kind == 2:
            donor = rng.choice(SEEDS)
            start = rng.randrange(len(donor))
            pieces[at:at] = donor[start : start + rng.randint(1, 12)]
        else:
            # A word for a word, or a number for a number, mostly leaves text that still parses.
            is_alike = str.isdigit if kind == 3 else str.isidentifier
            places = [place for place, piece in enumerate(pieces) if is_alike(piece[0])]
            words = ODD_PIECES[:4] + PIECES if kind != 4 else pieces
            pieces[rng.choice(places)] = rng.choice([word for word in words if is_alike(word[0])])
    return "".join(pieces)


def test_mutated_shaders_give_a_result_or_a_kernel_error():
    rng = random.Random(0)
    survivors = []
    for _ in range(ROUNDS):
        wgsl = mutant(rng)
        try:
            browser_problems(wgsl)
            with suppress(KernelError):
                survivors.append(adapted(wgsl))
        except Exception as error:
            error.add_note(wgsl)
            raise
    assert ROUNDS / 10 < len(survivors) < ROUNDS
    results = naga.run_shaders([(wgsl, [], ()) for wgsl in survivors])
    assert [] in results
    assert [pair for pair in zip(survivors, results, strict=True) if naga.ABORTED in pair[1]] == []
