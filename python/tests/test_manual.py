"""Runs the commands, Python and C in the README and docs, on tiny stand-ins for a reader's files.

The Rust blocks are documentation tests, and the Rust tests run the kernels of docs/kernels.md.
"""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from small_models import encode, parse
from test_examples import decoder_model

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
PAGES.remove("docs/architecture.md")  # Its one block is a diagram.

# What is too slow for a test or needs hardware, and what takes its place.
SUBSTITUTIONS = {
    r"^cargo run --release --": "tilewright",
    r"(?<=budget[ =])\d+(?=[s,])": "2",
    r"(bench|tune) resnet18": r"\1 model.onnx",
    r"bench sweep": "bench op:relu,m=2,n=3",
    r"--target cuda( --precision \w+)?": "--target wgpu",
    r"~/zoo/(?!venv)\w+/[\w*]+": "encoder",
    r"~/zoo/venv": shlex.quote(sys.prefix),
    r"--dim new=\d+ --dim past=\d+ --dim total=\d+": "--dim sequence_length=8",
    r"--runs \d+": "--runs 3",
    r" --seconds [\d.]+": "",
    r"tilewright bench|calls\.py|load\.py": r"\g<0> --seconds 0.01",
    r"scale\.py": r"\g<0> --share 0.002",
}

NOT_RUN = (
    # These build, install or test the project itself.
    "cargo install",
    "cargo test",
    "UPDATE_EXPECT=1 cargo test",
    "maturin develop",
    "pip install",
    "pytest",
    # These need gigabytes of downloads, PyTorch and Halide.
    "models/zoo/setup",
    "python models/gpu/report.py",
    "python examples/benchmark/compare.py",
)

ENCODER = """
encoder (int64[1, sequence_length] input_ids, int64[1, sequence_length] attention_mask)
     => (float[1, sequence_length] result) {
    kept = Mul(input_ids, attention_mask)
    result = Cast<to = 1>(kept)
}
"""
SQUARE = "square (float[1] x) => (float[1] result) { result = Mul(x, x) }"
VOCODER = "vocoder (float[2, 3] x) => (float[2, 3] y) { y = org.example.Snake<alpha = 0.5>(x) }"


def blocks(page: str, *languages: str) -> Iterator[tuple[str, str]]:
    """The language and the text of each block. An indented one is taken for commands."""
    pattern = r"^```(\w+)[^\n]*\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n)+)"
    text = (ROOT / page).read_text("utf-8")
    for language, fenced, indented in re.findall(pattern, text, re.DOTALL | re.MULTILINE):
        if (language or "sh") in languages:
            yield language or "sh", fenced or textwrap.dedent(indented)


def write_case(folder: Path, graph: str, *data_sets: list[Any]) -> None:
    """An ONNX test folder. Each data set has the inputs, and then the one output."""
    model = parse(graph)
    for number, (*inputs, output) in enumerate(data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(parents=True)
        for position, (port, array) in enumerate(zip(model.graph.input, inputs, strict=True)):
            tensor = onnx.numpy_helper.from_array(array, port.name)
            onnx.save_tensor(tensor, data_set / f"input_{position}.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(output), data_set / "output_0.pb")
    onnx.save(model, folder / "model.onnx")


@pytest.fixture(autouse=True)
def readers_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Moves to a folder with each file that the manual names."""
    # Most of the time goes into starting Python, which these shorten.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path.parent / "bytecode"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("TASK", "1")
    monkeypatch.chdir(tmp_path)
    for name in ["examples", "python"]:
        Path(name).symlink_to(ROOT / name)

    shutil.copy("examples/tiny.onnx", "model.onnx")
    Path("decoder.onnx").write_bytes(decoder_model())
    Path("encoder.onnx").write_bytes(encode(ENCODER))
    vocoder = parse(VOCODER)
    vocoder.opset_import.add(domain="org.example", version=1)
    onnx.save(vocoder, "vocoder.onnx")

    ids, mask = np.array([[3, 1, 4]]), np.array([[1, 1, 0]])
    write_case(Path("encoder"), ENCODER, [ids, mask, np.array([[3, 1, 0]], np.float32)])
    right = list(np.array([[4], [16]], np.float32))
    write_case(Path("cases/right"), SQUARE, right)
    write_case(Path("cases/wrong"), SQUARE, right, list(np.array([[4], [15.5]], np.float32)))

    np.save("ids.npy", ids)
    np.save("mask.npy", mask)
    np.save("photo.npy", np.ones((1, 3, 224, 224), np.float32))
    np.save("grey.npy", np.ones((40, 50), np.uint16))
    np.save("one_row.npy", np.ones((1, 50), np.uint16))
    np.save("x.npy", np.ones((2, 3), np.float32))
    Path("cat.ppm").write_bytes(b"P6 8 8 255\n" + bytes(range(192)))
    Path("labels.txt").write_text("cat\ndog\n")


def substituted(text: str) -> str:
    for pattern, replacement in SUBSTITUTIONS.items():
        text = re.sub(pattern, replacement, text)
    return text


def shell(line: str, status: int | None = 0) -> str:
    """All that a command prints."""
    python = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}'
    script = f'{python}; tilewright() {{ python -P -m tilewright "$@"; }}; exec 2>&1; {line}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
    assert status in (None, done.returncode), f"{line}\n{done.stdout}"
    return done.stdout


RUNNABLE = ("sh", "console", "python", "c")


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page, *RUNNABLE))])
def test_a_page_can_be_followed(page: str) -> None:
    for language, text in blocks(page, *RUNNABLE):
        if language == "sh":
            for line in text.splitlines():
                if not line.startswith(NOT_RUN):
                    shell(substituted(line))
        elif language == "console":
            line, printed = text.removeprefix("$ ").split("\n", 1)
            assert shell(line, status=None) == printed
        elif language == "python":
            shell(f"python -P -c {shlex.quote(substituted(text))}")
        elif "int main" in text:
            Path("main.c").write_text(text)


def test_the_c_fragments_fit_the_c_program() -> None:
    program, threads, weights = (text for _, text in blocks("docs/ahead-of-time.md", "c"))
    (start,) = (line for line in program.splitlines() if "net_init" in line)
    headers = ["fcntl.h", "sys/mman.h", "unistd.h", "pool.h"]
    includes = "".join(f"#include <{header}>\n" for header in headers)

    def printed(source: str, option: str) -> str:
        Path("main.c").write_text(source)
        shell(f"tilewright compile model.onnx -o net.o {option}")
        shell("cc -Wall -Werror -Iexamples/c main.c examples/c/pool.c net.o -pthread -o main")
        return shell("./main")

    changed = includes + program.replace(start, weights + threads)
    assert printed(changed, "--weights-file") == printed(program, "")


@pytest.mark.parametrize(
    ("page", "position", "source"),
    [
        ("docs/gpu-schedules.md", 0, "examples/gpu/kernels.tw"),
        ("docs/kernels.md", -1, "examples/snake.tw"),
    ],
)
def test_a_quoted_kernel_is_in_its_file(page: str, position: int, source: str) -> None:
    _, quoted = list(blocks(page, "tw"))[position]
    assert quoted in re.sub(r"(?m)^#.*\n", "", (ROOT / source).read_text("utf-8"))
