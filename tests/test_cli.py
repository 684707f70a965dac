import json
import select
import subprocess
import sys

import pytest

from edgewright import pipeline
from tests import oracle

SHORT = ["--max-new-tokens", "8"]


def edgewright(*arguments, given=b"", status=0):
    done = subprocess.run([sys.executable, "-m", "edgewright", *map(str, arguments)], input=given, capture_output=True)
    assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def rows(output):
    return [json.loads(line) for line in output.split("\n")[:-1]]


def test_export_inspect_evaluate(saved, tmp_path):
    output, progress = edgewright("export", saved("llama").folder, "-o", tmp_path / "bundle")
    assert "KL" in output and " MB" in output and "Calibrating" in progress
    assert "model.layers.1.mlp.down_proj" in edgewright("inspect", tmp_path / "bundle")[0]
    assert json.loads(edgewright("inspect", tmp_path / "bundle", "--json")[0])["fidelity"]["figures"]["kl"] > 0
    report, _ = edgewright("evaluate", tmp_path / "bundle", "--input", "-", given="one text\n第二段\n".encode())
    assert "kept" in report and "第二段" in report


def test_run_uses_the_chat_template_unless_raw(saved):
    bundle = saved("llama").bundle()
    pipe = pipeline(model=bundle, max_new_tokens=8, return_full_text=False)
    (reply,), (raw,) = pipe([{"role": "user", "content": "Hi"}]), pipe("Hi")
    assert edgewright("run", bundle, "Hi", *SHORT)[0] == reply["generated_text"] + "\n"
    assert (
        rows(edgewright("run", bundle, "Hi", "--raw", "--json", "--set", "max_new_tokens=8")[0]) == [[raw]] != [[reply]]
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a b\n北京\n"),
        ("a.txt", "\ufeffa b\r\n\r\n  \r\n北京"),
        ("a.jsonl", '\ufeff{"text": "a b"}\r\n\r\n"北京"\r\n'),
        ("-", '{"text": "a b"}\n{"inputs": "北京", "truncation": true}\n'),
    ],
)
def test_run_reads_files_as_people_save_them(saved, tmp_path, name, content):
    bundle, file = saved("bert").bundle(), tmp_path / name
    file.write_bytes(content.encode())
    output, _ = edgewright("run", bundle, "--json", "--input", name if name == "-" else file, given=content.encode())
    oracle.assert_same(rows(output), pipeline(model=bundle)(["a b", "北京"]))


@pytest.mark.parametrize(
    "bad", [b'{"text": 5}', b'{"text": "a"', b'{"text": "a", "colour": 1}', '"北京"'.encode("gbk")]
)
def test_a_bad_row_is_named_and_earlier_results_are_kept(saved, bad):
    output, error = edgewright(
        "run", saved("bert").bundle(), "--json", given=b'{"text": "a"}\n\n' + bad + b"\n", status=1
    )
    assert len(rows(output)) == 1 and "standard input, line 3" in error


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows", '{"text": "a",}', "line 1: not valid JSON"),
        ("rows", '{"sentence": "a"}', "line 1: a row needs its input under one of these keys: inputs, text"),
        ("rows.csv", "text,label\na,1", "is a table"),
    ],
)
def test_a_file_is_never_misread_as_plain_text(saved, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    output, error = edgewright("run", saved("bert").bundle(), "--input", tmp_path / name, status=1)
    assert not output and message in error


def test_lines_that_list_things_say_which_input_they_are_for(saved):
    output, _ = edgewright("run", saved("bert").bundle(), "a", "b", "--set", "top_k=2")
    assert [line.split("\t")[0] for line in output.splitlines()] == ["1", "1", "2", "2"]


def test_chat_remembers_until_cleared(saved):
    bundle = saved("llama").bundle()
    pipe = pipeline(model=bundle, max_new_tokens=8)
    first = pipe([{"role": "user", "content": "Hi"}])[0]["generated_text"]
    second = pipe([*first, {"role": "user", "content": "More"}])[0]["generated_text"]
    output, _ = edgewright("chat", bundle, *SHORT, given=b"Hi\n\nMore\n/clear\nHi\n/exit\nunread\n")
    assert output == "".join(chat[-1]["content"] + "\n" for chat in (first, second, first))


@pytest.mark.parametrize(
    "command",
    [["run", "./absent", "a"], ["inspect", "."], ["run", "long" * 99, "a"], ["export", "./absent", "-o", "unwritten"]],
)
def test_an_error_is_one_line(command):
    output, error = edgewright(*command, status=1)
    assert output == "" and error.startswith("error: ") and error.count("\n") == 1


def test_a_closed_pipe_ends_it_quietly(saved, tmp_path):
    (tmp_path / "many.txt").write_text("a b c\n" * 5000)
    command = [sys.executable, "-m", "edgewright", "run", saved("bert", "").bundle(), "--input", tmp_path / "many.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_program_that_waits_for_each_result_gets_it(saved):
    command = [sys.executable, "-m", "edgewright", "run", saved("bert").bundle(), "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for text in (b"the army\n", b"the king\n"):
            process.stdin.write(text)
            assert select.select([process.stdout], [], [], 300)[0] and "label" in json.loads(process.stdout.readline())
    assert process.returncode == 0
