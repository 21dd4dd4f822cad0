"""No command loses a file that it was not told to replace, or changes who may read one."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxlm
from jaxlm.files import files_in, open_output, write_output
from tests.helpers import tiny, tiny_flags
from tests.loading import loaded_once  # noqa: F401

TABLE = "id,text\n1,the cat sees it\n"


def content():
    return {name: path.read_bytes() for name, path in files_in(Path()).items() if name != ".stdin"}


def write(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("task", "words", "mine"),
    [
        ("awd", "export RUN out --format=portable", ["out/settings.json", "out/model.onnx"]),
        ("awd", "export RUN out --format=portable", ["out/manifest.json"]),
        ("awd", "export RUN lm.safetensors", ["lm.vocabulary.json"]),
        ("awd", "export RUN lm.safetensors", ["lm.vocabulary.json", "lm.safetensors"]),
        ("seq2seq", "export RUN words.txt", ["words.source.txt", "words.txt"]),
        ("awd", "report RUN", ["report.html"]),
        ("awd", "lr-find FLAGS", ["lr-find.png"]),
        ("awd", "train FLAGS --workdir=out", ["out/train.log"]),
        ("awd", "train FLAGS --workdir=out", ["out/config.json"]),
        ("seq2seq", "train FLAGS --workdir=out", ["out/source/vocabulary.json"]),
    ],
)
def test_a_users_own_file_is_never_replaced_unless_it_is_named(
    task, words, mine, trained, corpus, refused
):
    for name in mine:
        write(name, '{"format_version": 1, "files": {}}')
    before, meant = content(), {"RUN": [trained(task)], "FLAGS": tiny_flags(task, corpus)}
    message = refused(*(part for word in words.split() for part in meant.get(word, [word])))
    assert any(Path(name).name in message for name in mine)
    assert {
        name: found for name, found in content().items() if not name.endswith(".lock")
    } == before


def test_what_jaxlm_wrote_is_replaced_but_not_a_file_that_another_export_needs(
    trained, corpus, cli, refused
):
    for _ in range(2):
        assert (
            cli("export", trained("awd"), "lm.safetensors")[0]
            == cli("report", trained("awd"))[0]
            == 0
        )
        assert (
            cli("export", trained("seq2seq"), "words.txt")[0]
            == cli("export", trained("awd"), "lm.onnx")[0]
            == 0
        )
        assert cli("export", trained("awd"), "out", "--format=portable")[0] == 0
        assert cli("lr-find", *tiny_flags("awd", corpus), "--steps=2")[0] == 0
        write("out/.DS_Store")
    write("lm.vocabulary.json", Path("lm.vocabulary.json").read_text().replace("cat", "gnu"))
    assert "lm.vocabulary.json is in the way" in refused("export", trained("awd"), "lm.onnx")
    Path("lm.safetensors").unlink()
    assert (
        cli("export", trained("awd"), "lm.onnx")[0] == 0
        and "gnu" not in Path("lm.vocabulary.json").read_text()
    )
    write("out/model.onnx")
    assert "holds model.onnx" in refused("export", trained("awd"), "out", "--format=portable")


def test_training_leaves_the_users_copies_of_checkpoints(trained, corpus, tmp_path):
    run = shutil.copytree(trained("awd"), tmp_path / "run")
    first = min((run / "checkpoints").iterdir())
    copies = [
        shutil.copytree(first, f"{first}-mine"),
        shutil.copytree(first / "weights", first.with_name("step-notes")),
    ]
    jaxlm.train(tiny("awd", corpus, train__epochs=4), run)
    assert all(map(os.path.exists, copies)) and not first.exists()


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("classifier", "classify RUN new.csv --out=link.csv"),
        ("awd", "report RUN --out=link.html"),
        ("awd", "export RUN link.safetensors"),
        ("cbow", "export RUN link.txt"),
        ("seq2seq", "translate RUN new.csv --attention=link.png"),
    ],
)
def test_an_output_keeps_its_permissions_and_a_link_stays_one(task, words, trained, cli):
    link, target = Path("link" + Path(words).suffix), Path("elsewhere/private")
    write("new.csv", TABLE)
    write(target)
    target.chmod(0o600)
    link.symlink_to(target)
    assert cli(*(trained(task) if word == "RUN" else word for word in words.split()))[0] == 0
    assert (
        link.is_symlink()
        and target.stat().st_mode & 0o777 == 0o600
        and target.read_bytes() != b"mine"
    )


def test_a_portable_export_keeps_its_permissions(trained, cli):
    Path("private").mkdir(0o700)
    Path("link").symlink_to("private")
    for _ in range(2):
        assert cli("export", trained("awd"), "link", "--format=portable")[0] == 0
        mode = Path("link/vocabulary.json").stat().st_mode & 0o777
        Path("link/vocabulary.json").chmod(0o600)
    assert Path("link").is_symlink() and (Path("private").stat().st_mode & 0o777, mode) == (
        0o700,
        0o600,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        write_output(pipe, b"rows")
        assert reader.stdout.read() == b"rows" and pipe.is_fifo()


def test_two_writers_of_one_file_never_mix_their_rows(tmp_path):
    with open_output(tmp_path / "out") as first:
        first.write(b"first " * 10_000)
        write_output(tmp_path / "out", b"second")
        assert (tmp_path / "out").read_bytes() == b"second"
    assert (tmp_path / "out").read_bytes() == b"first " * 10_000 and os.listdir(tmp_path) == ["out"]


def test_a_failed_write_names_its_file_and_sigterm_leaves_no_draft(trained, cli):
    def start(setup="", out=("--out=out.csv",), **streams):
        script = f"import resource, sys; {setup}\nfrom jaxlm.cli import main; sys.exit(main())"
        command = [sys.executable, "-B", "-c", script, "classify", "model", "new.csv", *out]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **streams)

    assert cli("export", trained("classifier"), "model", "--format=portable")[0] == 0
    write("new.csv", TABLE + "2,a dog likes it\n" * 200_000)
    write("out.csv")
    before = content()
    process = start("resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))")
    assert (
        process.communicate()[1].startswith("Error: out.csv: File too large; ")
        and process.returncode == 1
    )
    process = start()
    while not list(Path().glob(".out.csv.*")):
        assert process.poll() is None
        time.sleep(0.005)
    process.terminate()
    assert (process.communicate()[1], process.returncode) == ("Stopped.\n", 128 + signal.SIGTERM)
    assert content() == before
    if Path("/dev/full").exists():
        with open("/dev/full", "w") as full:
            assert (
                start(out=(), stdout=full)
                .communicate()[1]
                .startswith("Error: standard output: No space left")
            )


@pytest.mark.parametrize("task", ["classifier", "seq2seq", "sentence_lm"])
def test_a_run_folder_holds_no_validation_text_and_its_report_reads_that_from_the_data(
    task, corpus, cli
):
    data = shutil.copytree(corpus, Path("data"))
    for file in data.glob("**/valid.*"):
        file.write_text(file.read_text().replace(" it", " account4711").replace(",Sees", ",Likes"))
    keys = {"model__ngrams": False} if task == "classifier" else {}
    code, _, log = cli(
        "train", *tiny_flags(task, data, train__max_steps=1, **keys), "--workdir=run"
    )
    assert code == 0 and "account4711" in log
    assert not [
        name for name, path in files_in(Path("run")).items() if b"account4711" in path.read_bytes()
    ]
    if task != "sentence_lm":
        assert cli("report", "run")[0] == 0 and "account4711" in Path("report.html").read_text()
        shutil.rmtree(data)
        assert cli("report", "run")[0] == 0 and "account4711" not in Path("report.html").read_text()


def test_no_code_is_run_from_a_cache_that_others_can_write_to(tmp_path):
    script = "import jax; from jaxlm.runs.compilation import compilation_cache\n"
    script += "with compilation_cache(): print(jax.config.jax_compilation_cache_dir)"
    (tmp_path / "compiled").mkdir()
    (tmp_path / "compiled").chmod(0o777)
    environment = os.environ | {"JAXLM_CACHE": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        == "None\n"
    )
