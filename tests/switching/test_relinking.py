"""`abreast exec`, and relinking its child or this process."""

import ctypes
import math
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from oracle import python

pytest.importorskip("elftools")

EXEC = [sys.executable, "-m", "abreast", "exec"]
FAST = """
int compute(int);
int triple(int x) { return 3 * x; }
int wrapped(int x) { return -compute(x); }
int table[4];
"""
ASKED = """
#include <stdio.h>
#include <unistd.h>
int compute(int), indirectly(int);
int main(void) {
    printf("%d\\n", getpid());
    while (fflush(stdout), getchar() != EOF) printf("%d %d\\n", compute(10), indirectly(10));
}
"""
PARALLEL = """
#include <stdio.h>
#include <poll.h>
int compute(int);
int main(void) {
    puts("ready");
    while (fflush(stdout), 1) {
        long sum = 0, wrong = 0;
        int asked = poll(&(struct pollfd){0, POLLIN}, 1, 0);
        _Pragma("omp parallel for num_threads(4) reduction(+:sum, wrong)")
        for (int i = 0; i < 100000; i++) {
            int result = compute(10);
            sum += result, wrong += result != 11 && result != 30;
        }
        if (wrong || (asked > 0 && getchar() == EOF)) return wrong;
        if (asked > 0) printf("%ld\\n", sum / 100000);
    }
}
"""
LINKINGS = {
    "lazy": ["-Wl,-z,lazy"],
    "relro": ["-Wl,-z,relro,-z,now"],
    "no_plt": ["-fno-plt", "-Wl,-z,relro,-z,now"],
    "no_pie": ["-fno-pie", "-no-pie", "-s"],
}


@pytest.fixture(scope="module")
def slow(cc):
    return cc("libslow.so", "int compute(int x) { return x + 1; }")


@pytest.fixture(scope="module")
def fast(cc, slow):
    return cc("libfast.so", FAST, slow)


def calling(cc, slow, name, flags):
    source = "int compute(int); int indirectly(int x) { return compute(x); }"
    return cc(f"lib{name}.so", source, slow, *[flag for flag in flags if "pie" not in flag])


@pytest.fixture(scope="module")
def asked(cc, slow):
    return cc("asked", ASKED, slow, calling(cc, slow, "asked", []))


def mappings(pid, path):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [line for line in lines if line.endswith(str(path))]


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("linking", LINKINGS)
def test_relinking_a_child(linking, cc, slow, fast, start, ctl):
    flags = LINKINGS[linking]
    path = cc(linking, ASKED, slow, calling(cc, slow, linking, flags), *flags)
    program = start(*EXEC, "--library", fast.name, "--", path, cwd=fast.parent)
    child, protections = int(program.greeting), mappings(program.greeting, path)
    assert [(x["pid"], x["kind"]) for x in ctl()["processes"]] == [(child, "native")]
    for pid in (program.pid, child):  # The first time, nothing has been called yet.
        assert f"in {path}" in ctl.text(pid, "relink", "compute", "libfast.so:triple")
        assert program.ask() == "30 30"
        ctl(pid, "relink", "compute", f"{fast}:wrapped")
        assert program.ask() == "-11 -11"
        ctl(pid, "restore", "compute")
        assert program.ask() == "11 11"
    assert mappings(child, path) == protections


@pytest.mark.parametrize("linking", ["lazy", "relro", "no_plt"])
def test_relinking_this_process(linking, cc, slow, fast, here):
    path = calling(cc, slow, f"here_{linking}", LINKINGS[linking])
    loader = ctypes.CDLL(None)
    loader.dlopen.restype = ctypes.c_void_p
    handle = loader.dlopen(bytes(path), os.RTLD_LAZY)  # ctypes itself would bind it at once.
    indirectly, protections = ctypes.CDLL(path, handle=handle).indirectly, mappings("self", path)
    for _ in range(2):
        here("relink", "compute", f"{fast}:triple")
        assert "exports no function 'table'" in here.refusal("relink", "compute", f"{fast}:table")
        assert (indirectly(10), mappings("self", path)) == (30, protections)
        here("restore", "compute")
        assert indirectly(10) == 11


def test_an_openmp_program_relinks_while_it_runs(cc, slow, fast, start):
    path = cc("parallel", PARALLEL, "-fopenmp", slow, optional=True)
    program = start(*EXEC, "--library", fast, path, env=os.environ | {"OMP_WAIT_POLICY": "passive"})
    for _ in range(25):
        program.ctl("relink", "compute", f"{fast}:triple")
        assert program.ask() == "30"
        program.ctl("restore")
        assert program.ask() == "11"
    program.stdin.close()
    assert program.wait() == 0


def test_a_library_with_the_same_names_changes_nothing_until_it_is_asked_to(cc, asked, start):
    rival = cc("librival.so", "int compute(int x) { return x * x; }")
    program = start(*EXEC, "--library", rival, asked)
    assert program.ask() == "11 11"
    program.ctl("relink", "compute", "librival.so:compute")
    assert program.ask() == "100 100"


def test_a_system_function_that_is_chosen_for_the_processor(cc, start):
    source = """#include <math.h>
        #include <stdio.h>
        int main(void) {
            for (volatile double x = 1; printf("%.6f\\n", cos(x)), fflush(stdout), getchar() > 0;);
        }"""
    program = start(*EXEC, "--library", cc("libempty.so", ""), cc("cosine", source, "-lm"))
    program.ctl("relink", "cos", "libm.so.6:sin")
    assert (program.greeting, program.ask()) == (f"{math.cos(1):.6f}", f"{math.sin(1):.6f}")


def test_refusals_leave_the_program_as_it_is(asked, fast, cc, start, tmp_path):
    doomed, rebuilt = cc("libdoomed.so", "int f(int x) { return 0; }"), shutil.copy(asked, tmp_path)
    program = start(*EXEC, "--library", fast, "--library", doomed, rebuilt)
    program.ctl("list")
    doomed.unlink()
    os.unlink(rebuilt)
    (relink,) = program.ctl("relink", "compute", f"{fast}:triple")["relinks"]
    assert relink["skipped"] == [str(doomed)]
    for words, message in [
        ("relink absent libfast.so:triple", "nothing in the program calls a function 'absent'"),
        ("relink stdout libfast.so:triple", "nothing in the program calls a function 'stdout'"),
        ("relink compute libfast.so:absent", "exports no function 'absent'"),
        ("relink compute libfast.so:table", "exports no function 'table'"),
        ("relink compute libfast.so:compute", "exports no function 'compute'"),
        ("relink compute libother.so:triple", "has not loaded libother.so"),
        ("relink compute libdoomed.so:f", "replaced or deleted"),
        ("relink compute triple", "does not name a function in a library"),
        ("restore puts", "is not relinked"),
        ("select compute triple", "no command 'select'"),
    ]:
        assert message in program.ctl.refusal(*words.split())
    assert program.ask() == "30 30"


def test_a_program_that_exec_did_not_start_is_left_alone(asked, fast, start):
    program = start(asked)
    assert "has no control socket" in program.ctl.refusal("relink", "compute", f"{fast}:triple")
    assert program.ask() == "11 11"


def refusal(*args):
    done = python(EXEC[1:], *args, check=False)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
    return done.stderr


def test_a_static_executable_is_refused(cc):
    static = cc("static", "int main(void) { return 0; }", "-static", optional=True)
    assert "is a static executable" in refusal(static)


def test_what_cannot_be_loaded_is_refused_before_anything_runs(asked, cc):
    unresolved = cc("libunresolved.so", "int absent(void); int f(void) { return absent(); }")
    assert "there is no program" in refusal(asked.with_name("absent"))
    assert "invalid ELF header" in refusal("--library", __file__, asked)
    assert "undefined symbol: absent" in refusal("--library", unresolved, asked)


def test_streams_arguments_and_the_exit_status_pass_through(sockets):
    script = 'read line; echo "$line $1"; echo trouble >&2; yes | head -n 1; exit 42'
    done = python(EXEC[1:], "--", "sh", "-c", script, "sh", "--help", stdin="hi\n", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (42, "hi --help\ny\n", "trouble\n")
    assert list(sockets.iterdir()) == []


def test_the_program_does_not_get_pythons_change_of_locale():
    unset = dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"))
    done = python(EXEC[1:], "--", "sh", "-c", 'echo "$LC_CTYPE,$KEPT"', KEPT="a=b", **unset)
    assert done.stdout == ",a=b\n"


@pytest.fixture(scope="module")
def listening(cc):
    source = """#include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            sigset_t set;
            int number = getpid(), caught[] = {SIGINT, SIGHUP, SIGUSR1};
            sigemptyset(&set);
            for (int i = 0; i < 3; i++) sigaddset(&set, caught[i]);
            sigprocmask(SIG_BLOCK, &set, 0);
            do printf("%d\\n", number), fflush(stdout); while (!sigwait(&set, &number));
        }"""
    return cc("listening", source)


def test_signals_pass_through(listening, start):
    program = start(*EXEC, listening, process_group=0)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        program.send_signal(number)
        assert int(program.line()) == number
    both = program.pid, program.greeting
    program.send_signal(signal.SIGTSTP)
    assert eventually(lambda: [*map(state, both)] == ["T", "T"])
    program.send_signal(signal.SIGCONT)
    assert eventually(lambda: "T" not in map(state, both))
    program.terminate()
    assert program.wait() == -signal.SIGTERM


def test_killing_exec_kills_the_program(listening, start):
    program = start(*EXEC, listening)
    program.kill()
    assert eventually(lambda: state(program.greeting) == "Z")


def test_ctrl_c_at_a_terminal_arrives_once(listening):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *EXEC, listening]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            os.write(ours, b"\x03")
            assert int(program.stdout.readline()) == signal.SIGINT
            program.send_signal(signal.SIGUSR1)
            assert int(program.stdout.readline()) == signal.SIGUSR1
        finally:
            program.kill()
            os.close(ours)
            os.close(theirs)
