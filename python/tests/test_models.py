"""The two models, and the program that the wheel installs."""

import json
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import packrnn
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/version-1"
PROGRAM = Path(sysconfig.get_path("scripts"), "packrnn")


def program(*arguments: str | Path, input: str = "") -> str:
    return subprocess.check_output([PROGRAM, *arguments], input=input, text=True, timeout=300)


def test_the_language_model_gives_what_the_program_does() -> None:
    folder, text = FIXTURES / "lm", "the cat sat\non the mat\n"
    model = packrnn.LanguageModel.load(folder)
    flags = "--prompt", "the", "--tokens", "30", "--top-k", "4", "--top-p", "0.8", "--seed", "7"
    sample = model.generate("the", tokens=30, top_k=4, top_p=0.8, seed=7)
    assert sample + "\n" == program("lm", "generate", "--model", folder, *flags)
    expected = json.loads(program("lm", "eval", "--model", folder, "--json", "-", input=text))
    found = model.evaluate(text)
    assert (found.tokens, found.perplexity) == (expected["tokens"], expected["perplexity"])


def test_the_translator_gives_what_the_program_does() -> None:
    folder, lines = FIXTURES / "nmt", ["one two", "", "nine"]
    model, flags = packrnn.Translator.load(folder), ("--model", folder)
    printed = program("nmt", "translate", *flags, "--n-best", "2", input="\n".join(lines))
    expected = [[own["text"] for own in json.loads(line)] for line in printed.splitlines()]
    assert [[own.text for own in found] for found in model.n_best(lines, 2)] == expected
    assert model.translate(lines) == [found[0] for found in expected]
    assert len(model.translate(["one"], min_length=9)[0].split()) >= 9
    scored = json.loads(program("nmt", "score", *flags, input="one\ttwo\n"))
    assert model.score([("one", "two")])[0].log_probability == scored["log_probability"]
    with pytest.raises(TypeError, match="found one string"):
        model.translate("one two")
    with pytest.raises(ValueError, match="2 strings in each, found 1"):
        model.score([["one"]])
    with pytest.warns(UserWarning, match=r"lines\[1\] is too long"):
        model.translate(["one", "one " * 1100], beam=1, max_length=1)


def test_tensorboard_reads_the_log_of_a_resumed_run(tmp_path: Path) -> None:
    program("nmt", "train", "--steps", "15", "--valid-every", "10", "--out", tmp_path)
    program("nmt", "train", "--steps", "30", "--resume", "--out", tmp_path)
    log = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(tmp_path)).Reload()
    for prefix, kind, keys in (
        ("train", "step", ["loss", "rate", "gradient_norm", "tokens_per_second"]),
        ("valid", "validation", ["loss", "bleu", "chrf"]),
    ):
        lines = [line for line in log if line["event"] == kind]
        assert len(lines) >= 3
        for key in keys:
            found = [(scalar.step, scalar.value) for scalar in events.Scalars(f"{prefix}/{key}")]
            assert found == [(line["step"], pytest.approx(line[key])) for line in lines]


def test_errors_have_the_programs_words(tmp_path: Path) -> None:
    for folder, kind in (FIXTURES / "nmt", ValueError), (tmp_path / "absent", FileNotFoundError):
        with pytest.raises(kind) as caught:
            packrnn.LanguageModel.load(folder)
        command = [str(PROGRAM), "lm", "generate", "--model", str(folder)]
        failed = subprocess.run(command, check=False, capture_output=True, text=True)
        assert (failed.returncode, failed.stderr) == (1, f"error: {caught.value}\n")


def test_the_program_has_the_librarys_version() -> None:
    manifest = (FIXTURES.parents[2] / "Cargo.toml").read_text()
    assert program("--version") == f"packrnn {packrnn.__version__}\n"
    assert f'\nversion = "{packrnn.__version__}"\n' in manifest


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_ends_the_program_while_it_waits_for_input() -> None:
    # A shell ignores the signal in its background jobs, and the program would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [PROGRAM, "nmt", "translate", "--model", FIXTURES / "nmt"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.write(b"one\n")
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
