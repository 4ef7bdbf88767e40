"""The ways in which exporters spell out what one kernel can do, and how each becomes a call of that kernel."""

from hfkernels.onnx._patterns import activations, attention, decoding, norms, packed, products, rotary

#: A node can belong to only one group, so the rules that save most come first.
RULES = [rule for subject in (attention, rotary, packed, activations, products, norms) for rule in subject.RULES]
MERGERS = decoding.MERGERS
