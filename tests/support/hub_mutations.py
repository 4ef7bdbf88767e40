"""Seeded damage to JSON and TOML files."""

import random
import re

from support.fuzzing import FUZZ_SCALE

ROUNDS = 400 * FUZZ_SCALE

_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[\w.+-]+|\s+|.', re.DOTALL)
_VALUES = [
    *b"null true -1 0 2 1.5 1e999 nan inf [] {} [[]] [1] 1979-05-27 0x10 { } [ ] , : = # . \\ ' \"".split(),
    *(b'"%b"' % text for text in rb". .. ../x /etc a/b a//b a\\b \u0000 \ud800 \n C: metadata.json ~x".split()),
    *(b'["%b"]' % text for text in (rb"\u0000", b"", b"x" * 5000)),
    *(b'""', b"\x00", b"\xff", b"\xef\xbb\xbf", b"\r", "é".encode(), '"٣"'.encode(), b'"%b"' % (b"x" * 5000)),
    *(b"9" * 30, b"9" * 5000, b"[" * 5000, b"[" * 3000 + b"]" * 3000, b'{"a":' * 3000 + b"1" + b"}" * 3000),
]


def mutants(data, rounds=ROUNDS):
    generator = random.Random(data)
    original = _TOKEN.findall(data)
    for _ in range(rounds):
        tokens = list(original)
        for _ in range(generator.choice((1, 1, 1, 2, 4))):
            at = generator.randrange(len(tokens))
            token = tokens[at]
            cut = generator.randrange(len(token) + 1)
            tokens[at] = generator.choice(
                [
                    generator.choice(_VALUES),
                    generator.choice(_VALUES),
                    generator.choice(original),
                    b"",
                    token * 2,
                    token[:cut] + generator.randbytes(1) + token[cut + 1 :],
                    token[:cut] + generator.choice(_VALUES).strip(b'"') + token[cut:],
                ]
            )
        mutant = b"".join(tokens)
        yield mutant[: generator.randrange(len(mutant) + 1)] if generator.random() < 0.05 else mutant
