"""`perf` reads a command line as onnxruntime_perf_test does."""

import shlex
from argparse import ArgumentParser, Namespace

import pytest

from ort_roundtrip.cli import perf, perf_flags
from ort_roundtrip.runtime.providers import provider_named


def parsed(line):
    parser = ArgumentParser(allow_abbrev=False)
    perf.add_arguments(parser)
    return perf.parse_arguments(parser, shlex.split(line), Namespace())


@pytest.mark.parametrize(
    ("line", "usual"),
    [
        ("--r 5 --t=2 --m times", "-r 5 -t 2 -m times"),
        ("-r=+5 -r ' 6'", "-r6"),
        ("-opt_data d -opt_weight_min_size=-1 --u o", "--opt_data d -u o"),
        ("-opt_save_prepacks=TRUE --P=1 --n", "--opt_save_prepacks -Pn"),
        ("-P -n -opt_save_prepacks --noP -n=false --noopt_save_prepacks", ""),
        ("-u '' --opt_data= -e '' -m '' -f '' -C '' -i=", ""),
        ("-o 100 -S -1 -c 1 --A=false --noM -p ''", ""),
        ("-f 'a:3  b:2' --F 'A:1 B:4 '", "-f a:3 -f b:2 -F A:1 -F B:4"),
        ("-z", "-C session.set_denormal_as_zero|1"),
        ("--T '1;2'", "-C 'session.intra_op_thread_affinities|1;2'"),
    ],
)
def test_spellings_of_one_meaning(line, usual):
    assert parsed(f"{line} m.onnx") == parsed(f"m.onnx {line}") == parsed(f"m.onnx {usual}")


def test_dimension_may_have_spaces_or_colons_in_its_name():
    assert parsed("m -f 'past + 1:5 onnx::n:2'").f == [("past + 1", 5), ("onnx::n", 2)]


def test_value_may_be_empty_or_look_like_a_flag():
    flags = parsed("m -C 'key|' --opt_data -r")
    assert (flags.C, flags.opt_data) == ([("key", "")], "-r")


@pytest.mark.parametrize(
    ("short", "full"), [("acl", "ACL"), ("nvtensorrtrtx", "NvTensorRTRTX"), ("snpe", "SNPE")]
)
def test_short_names_of_providers(short, full):
    chosen = provider_named(perf_flags.provider_of(parsed(f"m -e {short}")))
    assert chosen.name == f"{full}ExecutionProvider"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-f 'a:3 b'", "'b' should be a name, a colon and a size"),
        ("-f 'a:0 b:2'", "'0' is not a whole number from 1"),
        ("-o 4", "is no level"),
        ("-P=maybe", "Write -P, -P=true or -P=false"),
        ("-plugin_eps x", "--plugin_eps is a flag of onnxruntime_perf_test"),
        ("--p m.onnx", "-p is a flag of onnxruntime_perf_test"),
        ("--A", "-A is a flag of onnxruntime_perf_test"),
        ("--r", "-r needs a value"),
    ],
)
def test_refusal_names_the_flag(command, line, said, tmp_path):
    assert said in command("perf", "m.onnx", f"--ort-out={tmp_path}", *shlex.split(line), code=2)
