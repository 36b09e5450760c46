"""The server as a process: its raw output, and what it survives."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from tests.lsp.editor import AUTOFIX, TIMEOUT
from tests.lsp.programs import SUMMED

# Python runs this first in the server and in each worker. It stands for a faulty dependency.
MISBEHAVIOUR = """
import ast, json, os, time

parse, loads = ast.parse, json.loads

def noisy_loads(*args, **kwargs):
    print("stray print", flush=True)
    return loads(*args, **kwargs)

def misbehaving_parse(code, *args, **kwargs):
    os.write(1, b"stray output\\n")
    if "# crash" in code:
        os.kill(os.getpid(), 9)
    if "# raise" in code:
        raise KeyError("unforeseen")
    if "# hang" in code:
        hang()
    tree = parse(code, *args, **kwargs)
    if "# spin" in code or "# slow" in code:
        from autofix_backward.interpreter import statements

        # As a part of the interpreter, which runs it for a last statement.
        spin = eval("lambda hang: hang(lambda: [0 for _ in iter(int, 1) if _])", vars(statements))
        stall = lambda m, statement: spin(hang) if "# spin" in code else slow()
        statements.EXECUTORS[ast.Pass] = stall
        tree.body += parse("pass").body
    return tree

def slow():
    if os.path.exists("slow"):
        hang()

def hang(wait=lambda: time.sleep(600)):
    with open("pid", "w") as file:
        file.write(str(os.getpid()))
    os.rename("pid", "hanging")
    wait()

ast.parse, json.loads = misbehaving_parse, noisy_loads
"""


def is_running(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


class Wire:
    """Reads standard output strictly, which editors and pytest-lsp do not."""

    def __init__(self, process, folder):
        self.process = process
        self.folder = folder
        self.received = []

    def send(self, method, params=None, **identity):
        self.write(method=method, params=params, **identity)

    def write(self, **fields):
        body = json.dumps({"jsonrpc": "2.0", **fields})
        self.process.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self.process.stdin.flush()

    def read(self):
        output = self.process.stdout
        header = output.readline() + output.readline() + output.readline()
        framing = re.fullmatch(rb"Content-Length: (\d+)\r\nContent-Type: [ -~]+\r\n\r\n", header)
        assert framing, header
        self.received.append(json.loads(output.read(int(framing[1]))))
        return self.received[-1]

    def answer(self, identity):
        while (message := self.read()).get("id") != identity:
            pass
        return message

    def request(self, method, params=None):
        self.send(method, params, id=method)
        return self.answer(method)["result"]

    def refusal(self, method, params=None):
        self.send(method, params, id=method)
        return self.answer(method)["error"]["code"]

    def initialize(self, **fields):
        params = {"capabilities": {}, "rootUri": self.folder.as_uri(), **fields}
        result = self.request("initialize", params)
        self.send("initialized", {})
        return result["capabilities"]

    def start_of(self, name):
        return self.document(name) | {"position": {"line": 0, "character": 0}}

    def document(self, name, **fields):
        return {"textDocument": {"uri": (self.folder / name).as_uri(), **fields}}

    def open(self, name, text):
        fields = {"languageId": "python", "version": 0, "text": text}
        self.send("textDocument/didOpen", self.document(name, **fields))

    def type(self, name, version, text):
        changes = {"contentChanges": [{"text": text}]}
        self.send("textDocument/didChange", self.document(name, version=version) | changes)

    def actions(self, name):
        where = {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 0}}
        params = self.document(name) | {"range": where, "context": {"diagnostics": []}}
        return self.request("textDocument/codeAction", params)

    def hang(self, name, how="# hang"):
        """Returns once an analysis that would never end is under way."""
        self.open(name, f"{SUMMED}{how}")
        self.await_hang()

    @property
    def hanging_worker(self):
        return int((self.folder / "hanging").read_text())

    def await_hang(self):
        while not (self.folder / "hanging").exists():
            assert self.process.poll() is None
            time.sleep(0.02)

    def published(self, name):
        """The version and the codes of the next diagnostics for this file."""
        while (params := self.read().get("params", {})).get("uri") != (self.folder / name).as_uri():
            pass
        return params["version"], [diagnostic["code"] for diagnostic in params["diagnostics"]]

    def messages(self, method):
        return [each["params"]["message"] for each in self.received if each.get("method") == method]


@pytest.fixture
def new_wire(tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(MISBEHAVIOUR)
    with (
        open(tmp_path / "stderr", "wb") as stderr,
        subprocess.Popen(
            [AUTOFIX, "lsp"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        ) as process,
    ):
        watchdog = threading.Timer(3 * TIMEOUT, process.kill)
        watchdog.start()
        yield Wire(process, tmp_path)
    watchdog.cancel()


@pytest.fixture
def wire(new_wire):
    new_wire.initialize()
    return new_wire


def test_messages_out_of_turn_are_refused_or_dropped(new_wire):
    wire = new_wire
    wire.open("early.py", SUMMED)
    wire.send("textDocument/didOpen", {})
    assert wire.refusal("textDocument/hover", wire.start_of("early.py")) == -32002
    assert wire.refusal("textDocument/hover", {}) == -32002
    assert wire.refusal("shutdown") == -32002
    assert wire.refusal("initialize", {}) == -32602
    assert all("error" in each for each in wire.received)

    wire.initialize()
    wire.open("train.py", SUMMED)
    assert wire.refusal("initialize", {"capabilities": {}}) == -32600
    assert wire.published("train.py") == (0, ["AB001"])
    assert wire.actions("early.py") == []
    assert wire.refusal("textDocument/hover", {}) == -32602
    assert wire.refusal("textDocument/rename", {}) == -32601
    assert wire.refusal("$/unheardOf", {}) == -32601
    wire.process.stdin.write(b"Content-Length: 1\r\n\r\n{")
    wire.request("textDocument/hover", wire.start_of("train.py"))
    assert [x["error"]["code"] for x in wire.received if x.get("id", 0) is None] == [-32700]

    wire.request("shutdown")
    wire.open("late.py", SUMMED)
    assert wire.refusal("textDocument/hover", wire.start_of("train.py")) == -32600
    assert wire.refusal("shutdown") == -32600
    wire.send("exit")
    assert wire.process.wait(timeout=30) == 0
    assert "early.py" not in str(wire.received) and "late.py" not in str(wire.received)


def test_exit_before_initialize_gives_1(new_wire):
    new_wire.send("exit")
    assert new_wire.process.wait(timeout=30) == 1


def test_exit_without_shutdown_gives_1_and_leaves_no_worker(wire):
    wire.hang("train.py")
    wire.send("exit")
    assert wire.process.wait(timeout=30) == 1
    assert not is_running(wire.hanging_worker)


def test_the_server_ends_with_the_editor_though_its_input_stays_open(new_wire):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as editor:
        new_wire.initialize(processId=editor.pid)
        new_wire.open("train.py", SUMMED)
        assert new_wire.published("train.py") == (0, ["AB001"])
        editor.kill()
    assert new_wire.process.wait(timeout=30) == 1


def test_an_editor_whose_process_cannot_be_seen_is_served(new_wire):
    new_wire.initialize(processId=2**31 - 1)
    new_wire.open("train.py", SUMMED)
    assert new_wire.published("train.py") == (0, ["AB001"])


def test_a_waiting_request_is_answered_when_it_is_cancelled_and_at_shutdown(wire):
    wire.hang("train.py")
    for identity in (1, 2):
        wire.send("textDocument/hover", wire.start_of("train.py"), id=identity)
    wire.send("$/cancelRequest", {"id": 1})
    assert wire.answer(1)["error"]["code"] == -32800
    wire.send("shutdown", id=3)
    answers = {each["id"]: each for each in (wire.read(), wire.read())}
    assert (answers[2]["error"]["code"], answers[3]["result"]) == (-32800, None)


def test_an_editor_without_literal_actions_gets_commands_that_repair(new_wire):
    wire = new_wire
    offered = wire.initialize(capabilities={"workspace": {"applyEdit": True}})
    assert offered["codeActionProvider"] is True
    wire.open("train.py", SUMMED)
    commands = wire.actions("train.py")
    assert len(commands) == 3  # The repair, the suppression, and fix-all.
    for command in commands:
        assert command.keys() == {"title", "command", "arguments"}
        assert command["command"] in offered["executeCommandProvider"]["commands"]

    def execute(command, applied):
        wire.send("workspace/executeCommand", command, id="command")
        while (asked := wire.read()).get("method") != "workspace/applyEdit":
            pass
        wire.write(id=asked["id"], result={"applied": applied})
        (edits,) = asked["params"]["edit"]["changes"].values()
        return [edit["newText"] for edit in edits], wire.answer("command").get("error")

    repair, suppression, everything = (execute(command, True) for command in commands)
    assert repair == everything and repair[0] and repair[1] is None
    assert suppression == (["  # noqa: AB001"], None)
    assert execute(commands[0], False)[1]["code"] == -32803
    wire.type("train.py", 1, f"# new\n{SUMMED}")
    assert wire.refusal("workspace/executeCommand", commands[0]) == -32803


def test_an_editor_that_takes_no_edits_is_sent_none(wire):
    wire.open("train.py", SUMMED)
    assert wire.refusal("workspace/executeCommand", wire.actions("train.py")[0]) == -32803
    assert "run `autofix apply`" in wire.received[-1]["error"]["message"]


def test_standard_output_holds_nothing_but_protocol(wire, tmp_path):
    wire.open("é😀.py", SUMMED)
    assert wire.published("é😀.py") == (0, ["AB001"])
    assert "AB001" in wire.actions("é😀.py")[0]["title"]
    assert wire.request("shutdown") is None
    wire.send("exit")
    assert wire.process.stdout.read() == b""
    assert wire.process.wait() == 0
    assert set((tmp_path / "stderr").read_text().splitlines()) == {"stray output", "stray print"}


def test_a_keystroke_cuts_the_analysis_short_and_its_process_lives_on(wire):
    wire.hang("train.py", "# spin")
    wire.type("train.py", 1, SUMMED)
    assert wire.published("train.py") == (1, ["AB001"])
    assert is_running(wire.hanging_worker)
    assert wire.messages("window/logMessage") == []


def test_a_superseded_analysis_that_cannot_be_cut_short_loses_its_process(wire):
    wire.hang("train.py")
    wire.type("train.py", 1, SUMMED)
    assert wire.published("train.py") == (1, ["AB001"])
    assert not is_running(wire.hanging_worker)


def test_the_edited_file_does_not_wait_for_another_program_that_reads_it(wire, tmp_path):
    wire.open("other.py", "import train\n\ntrain.model(train.x).sum().backward()\n# slow\n")
    (tmp_path / "train.py").touch()
    clean = SUMMED.replace("loss +=", "loss =")
    wire.open("train.py", clean)
    wire.send("textDocument/didSave", wire.document("other.py"))
    assert wire.actions("other.py") == []
    (tmp_path / "slow").touch()
    wire.type("train.py", 1, SUMMED)
    while (answer := wire.published("train.py"))[0] != 1:
        pass
    assert answer == (1, ["AB001"])
    wire.await_hang()
    wire.request("shutdown")


def test_the_server_ends_with_its_input_even_in_mid_analysis(wire):
    wire.hang("train.py")
    wire.process.stdin.close()
    assert wire.process.wait(timeout=30) == 0


def test_the_server_outlives_internal_errors_and_pathological_files(wire):
    elifs = "".join(f"elif x == {n}:\n    pass\n" for n in range(1000))
    failures = {"crash.py": "# crash", "raise.py": "# raise", "large.py": "#" * 6_000_000}
    extremes = {
        "sum.py": "x = " + " + ".join(["x"] * 10_000),
        "elifs.py": f"if x:\n    pass\n{elifs}",
    }
    for name, text in (failures | extremes).items():
        wire.open(name, f"{SUMMED}{text}\n")
        assert bool(wire.published(name)[1]) == bool(wire.actions(name))
    wire.open("train.py", SUMMED)
    assert wire.published("train.py") == (0, ["AB001"])

    log = "\n".join(wire.messages("window/logMessage"))
    assert re.search(r"crash\.py: internal error .* please report it", log)
    assert re.search(r"raise\.py: internal error \(KeyError", log)
    assert "large.py: too large" in log
    assert wire.messages("window/showMessage") == []


def test_the_users_modules_are_never_imported(wire, tmp_path):
    for name in ("random", "pickle", "autofix_backward"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    wire.open("train.py", SUMMED)
    assert wire.published("train.py") == (0, ["AB001"])
