import re

from examples import jax_tagger


def test_the_chain_beats_single_positions(capsys):
    jax_tagger.main()
    alone, chained = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert chained > alone + 10
