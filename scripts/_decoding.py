"""The loop that generates text, for the checks and the benchmark: each `present` output is fed back as `past`."""

import numpy as np

import hfkernels
import hfkernels.onnx
from hfkernels.onnx._session import ValueInfo


class Decoding:
    """One batch of texts in a decoder whose outputs are the logits, then a cache for each input named `past...`.

    `head_size` is for files that leave it open, as onnxruntime-genai's do. `fixed` holds any other feeds.
    """

    def __init__(self, session, fixed=(), head_size=64):
        self.session, self.fixed, self.head_size = session, dict(fixed), head_size
        self.pasts = [each for each in session.inputs if each.name.startswith("past")]
        self.names = {each.name for each in session.inputs}
        self.mask, self.cache = None, {}

    def start(self, batch, length=0):
        """Begin with a cache of `length` tokens whose keys and values are zeros."""
        self.mask = np.ones((batch, length), np.int64)
        for name, dtype, (_, heads, _, size) in self.pasts:
            self.cache[name] = np.zeros(
                (batch, heads, length, size if isinstance(size, int) else self.head_size), dtype
            )
        if isinstance(self.session, hfkernels.onnx.Session):
            self.cache, self.fixed = (
                {name: hfkernels.tensor(x) for name, x in feeds.items()} for feeds in (self.cache, self.fixed)
            )

    def feeds(self, ids, mask=None):
        """Those that would append the tokens `ids`, of which `mask` marks the real ones."""
        if self.mask is None:
            self.start(len(ids))
        mask = np.concatenate([self.mask, np.ones_like(ids) if mask is None else mask], 1)
        feeds = {"input_ids": ids, "attention_mask": mask, **self.fixed, **self.cache}
        if "position_ids" in self.names:
            feeds["position_ids"] = np.maximum(mask.cumsum(1)[:, -ids.shape[1] :] - 1, 0)
        return feeds

    def append(self, ids, mask=None):
        """The logits of every new token, where the session leaves them."""
        feeds = self.feeds(ids, mask)
        logits, *presents = self.session.run(feeds)
        self.mask = feeds["attention_mask"]
        self.cache = {past.name: present for past, present in zip(self.pasts, presents, strict=True)}
        return logits


def generate(decoding, ids, mask, steps, forced=None):
    """Tokens [batch, steps] and their logits. They are picked greedily, unless `forced` gives them."""
    last = mask.shape[1] - 1 - mask[:, ::-1].argmax(1)
    tokens, logits = [], []
    for step in range(steps):
        logits.append(np.float32(np.asarray(decoding.append(ids, mask))[np.arange(len(ids)), last]))
        tokens.append(logits[-1].argmax(1) if forced is None else forced[:, step])
        ids, mask, last = tokens[-1][:, None], None, 0
    return np.stack(tokens, 1), np.stack(logits, 1)


class OrtSession:
    """An ONNX Runtime session with the part of our interface that `Decoding` uses."""

    def __init__(self, session):
        dtypes = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(int64)": "int64"}
        self.session = session
        self.inputs = [ValueInfo(each.name, dtypes[each.type], tuple(each.shape)) for each in session.get_inputs()]

    def run(self, feeds):
        return self.session.run(None, feeds)
