"""Splitting and rendering take linear time: eight times the text should cost about eight times as long."""

import time

from raven_reliability.channels.markdown import parse
from raven_reliability.channels.markdown_splitting import split_markdown, utf16_units
from tests.benchmarks.rig import median

MIB = 1024 * 1024
SHAPES = {
    "prose": "Some **bold** words, a [link](https://example.com/a) and `code`, in a paragraph of prose.\n\n",
    "one_code_block": "    value = compute(1, 2)\n",
    "no_spaces": "漢",
    "unbalanced_markup": "[*_`<",
    "unfinished_links": "![a]([",
}


def measure(postgres, runs):
    return {"markdown_seconds": {shape: median(runs, timings, shape) for shape in SHAPES}}


def timings(shape):
    figures = {}
    for name, size in (("128_KiB", MIB // 8), ("1_MiB", MIB)):
        source = ("```\n" if shape == "one_code_block" else "") + SHAPES[shape] * (size // len(SHAPES[shape].encode()))
        began = time.process_time()
        chunks = split_markdown(source, 4000, utf16_units)
        split = time.process_time()
        for chunk in chunks:
            parse(chunk)
        figures |= {f"split_{name}": split - began, f"render_{name}": time.process_time() - split}
    return figures
