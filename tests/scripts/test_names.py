"""A call's name comes from the script's own labels and parameters. These run the script in this process."""

import runpy
import textwrap

import pytest

from rlxbench.backends.scripts import naming
from rlxbench.backends.scripts.course import Course, Goal
from rlxbench.backends.scripts.terms import Timed
from rlxbench.core.names import parts_of_call


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.setattr("rlxbench.backends.scripts.course.seed", lambda name: None)
    monkeypatch.setattr(naming, "is_the_users", lambda file: file.startswith(str(tmp_path)))

    def names_in(source):
        path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        path.write_text(textwrap.dedent(source))
        course = Course(str(path), Goal("none"), report=lambda place: Goal("none"))
        runpy.run_path(str(path), {"timer": lambda function, **_: course.time(Timed(function))}, "__main__")
        return list(course.passed)

    return names_in


def test_a_name_survives_moved_lines_new_arguments_and_other_repeats(names):
    before = names("""
        def bench(kind, reps):
            timer(lambda: max(1, 2), rep=10)
        for size in (1, 2):
            bench("dense", reps=3)
    """)
    after = names("""
        # A comment
        def bench(kind, reps):
            unused = 1

            timer(
                lambda: max(1, 2, 3), rep=20)
        def main():
            for size in (1, 2):
                bench("dense", reps=5)
        main()
    """)
    assert before == after == ["bench max dense size=1", "bench max dense size=2"]


def test_a_function_that_is_passed_in_goes_by_its_own_name(names):
    assert names("""
        def run(function):
            timer(lambda: function([1]))
        run(min); run(max)
        timer(lambda: 1 + 1), timer(lambda: 2 * 2)
    """) == ["run min", "run max", "1 + 1", "2 * 2"]


def test_settings_are_spelled_out_and_nothing_that_differs_between_processes_is(names):
    assert names("""
        import dataclasses, pathlib, numpy as np
        @dataclasses.dataclass
        class Shape:
            rows: int
        cases = [(Shape(2), {"type": np.float32}, pathlib.Path("/a/b.txt"), object(), np.ones((3, 4)))]
        for number, (shape, options, file, thing, array) in enumerate(cases):
            [timer(list) for side in "l"]
    """) == ["list rows=2 type=float32 file=b.txt array=[3,4] side=l"]


def test_calls_that_nothing_tells_apart_are_numbered(names):
    assert names("""
        size = 1
        while size < 8:
            size *= 2
            timer(lambda: bytes(size))
        for _ in range(2):
            timer(bytearray)
    """) == ["bytes", "bytes #2", "bytes #3", "bytearray", "bytearray #2"]


def test_a_name_has_no_count_of_repeats_no_secret_and_no_path_of_its_checkout(names, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789abcdefghij")
    monkeypatch.setattr(naming, "_checkout", [str(tmp_path)])
    (name,) = names("""
        import os, types
        def bench(label, n):
            timer(list, number=n)
        for case in [types.SimpleNamespace(url=f"x?key={os.environ['HF_TOKEN']}", source=f"at {__file__}")]:
            bench("dense", 100)
    """)
    assert name == "bench list dense url=x?key=*** source=at ./script0.py"


def test_long_labels_that_begin_alike_stay_apart(names):
    one, other = names("for label in ('x' * 200 + 'a', 'x' * 200 + 'b'): timer(list)")
    assert one != other
    assert len(one) < 80


def test_a_count_that_is_handed_down_to_the_timer_names_nothing(names):
    assert names("""
        def bench(kind, times):
            timer(list, number=times)
        def run(size, how_often):
            bench("dense", how_often)
        run(8, 5000)
    """) == ["run list 8 dense"]


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        ("add shape=(2, 3) dtype=f16", ("add", {"shape": "(2, 3)", "dtype": "f16"})),
        ("add n=1 #2", ("add #2", {"n": "1"})),
        ("n=5", ("", {"n": "5"})),
        ("add n=1 n=2", ("add n=1 n=2", {})),
    ],
)
def test_a_calls_name_gives_its_parameters(call, parts):
    assert parts_of_call(call) == parts
