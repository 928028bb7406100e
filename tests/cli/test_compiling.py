from numba import njit

from steepest.cli.table_commands import _start_command


def test_notice_is_printed_once_and_only_when_a_kernel_compiles(capsys):
    double = njit(lambda x: 2 * x)
    for expected_count in 1, 0:
        with _start_command():
            double(1), double(1.0)
        stderr = capsys.readouterr().err
        assert stderr.count("Compiling") == expected_count
    assert not stderr
