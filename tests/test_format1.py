"""Bundles as format 1 wrote them. They are never made again: every release must open these very files."""

import json
from pathlib import Path

import pytest

from edgewright import pipeline
from tests import oracle

FOLDER = Path(__file__).parent / "format1"


@pytest.mark.parametrize("kind", ["encoder", "decoder", "encoder-decoder"])
def test_it_opens_and_gives_what_transformers_gave(kind):
    case = json.loads((FOLDER / "expected.json").read_bytes())[kind]
    oracle.assert_same(pipeline(model=FOLDER / kind)(case["text"], **case["arguments"]), case["result"], tolerance=0.02)
