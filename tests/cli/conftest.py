import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

from fenchel.cli.app import app


class Shell:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, folder):
        self.folder = folder

    def attempt(self, *words):
        return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)

    def __call__(self, *words):
        result = self.attempt(*words)
        assert result.exit_code == 0, result.stderr
        return result

    def refusal(self, *words):
        """The one line with which the command fails, having changed no file."""
        before = self.files()
        result = self.attempt(*words)
        assert (result.exit_code, result.stdout) == (1, "")
        assert len(result.stderr.splitlines()) == 1, result.stderr
        assert self.files() == before
        return result.stderr

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def write_model(self, name, description, arrays):
        """A model file made as the manual lays it out, by none of the library's code."""
        text = json.dumps(description)
        arrays = {key: np.asarray(value) for key, value in sorted(arrays.items())}
        signed = [f"{key}:{a.dtype}:{','.join(map(str, a.shape))}:".encode() + a.tobytes() for key, a in arrays.items()]
        checksum = np.frombuffer(hashlib.sha256(text.encode() + b"".join(signed)).digest(), np.uint8)
        return self.write(name, safetensors.numpy.save(arrays | {"checksum": checksum}, {"fenchel": text}))

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(tmp_path)


@pytest.fixture
def plants():
    """A CSV table of three overlapping classes, with two numeric columns and a categorical one."""
    random, lines = np.random.default_rng(0), ["height,weight,soil,species"]
    for row in range(60):
        height, weight = random.normal([2 + 2 * (row % 3), 50 - 5 * (row % 3)], [0.8, 5])
        lines.append(f"{height:.2f},{weight:.2f},{random.choice(['clay', 'sand'])},{['café', 'fern', 'NA'][row % 3]}")
    return "\n".join(lines) + "\n"


@pytest.fixture
def weather():
    """A CSV table whose three 0/1 labels follow from its three numeric columns."""
    X = np.random.default_rng(1).normal(size=(80, 3)).round(2)
    rows = [f"{a},{b},{c},{int(a > 0)},{int(b > 0.5)},{int(a + c > 0)}" for a, b, c in X]
    return "\n".join(["a,b,c,rain,wind,cold", *rows]) + "\n"
