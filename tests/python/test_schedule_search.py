"""autotvm's templates and auto_scheduler's tasks."""

import pathlib

import numpy as np
import pytest

import tilewright as tvm
from built import results_of, whole_numbers
from tilewright import auto_scheduler, autotvm, te, topi
from tilewright.kernel import resolve_target

GOLDEN = pathlib.Path(__file__).parent.parent / "golden" / "records.v1"


@autotvm.template("test/double")
def double(rows, columns):
    a = te.placeholder((rows, columns))
    b = a * 2
    s, cfg = te.create_schedule(b.op), autotvm.get_config()
    cfg.define_split("tile", b.op.axis[1], num_outputs=3, filter=lambda split: split.size[-1] > 1)
    cfg.define_knob("refuse", [False, True])
    cfg.define_reorder("order", b.op.axis, "candidate", candidate=[b.op.axis[::-1]])
    if cfg["refuse"].val:
        raise autotvm.InstantiationError
    outer, _, _ = cfg["tile"].apply(s, b, b.op.axis[1])
    cfg["order"].apply(s, b, [b.op.axis[0], outer])
    return s, [a, b]


def inner_extents(s, arguments):
    bounds = te.schedule.InferBound(s)
    return [bounds[axis].extent.value for axis in s[arguments[1]].leaf_iter_vars[-2:]]


def test_a_template_takes_the_fastest_configuration_on_record(tmp_path):
    task, log = autotvm.task.create("test/double", args=(3, 4), target="llvm"), tmp_path / "résumé 1.log"
    space = task.config_space
    assert [space.get(index)["tile"].size for index in range(3)] == [[-1, 1, 2], [-1, 2, 2], [-1, 1, 4]]
    assert len(space) == 6
    tuner = autotvm.tuner.RandomTuner(task)
    option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(number=1))
    tuner.tune(n_trial=10, measure_option=option, callbacks=[autotvm.callback.log_to_file(log)])
    assert autotvm.record.load_best(log)["llvm", task.workload].config == tuner.best_config.chosen
    autotvm.record.append(log, [autotvm.record.Record("llvm", task.workload, space.get(2).chosen, 0)])
    with autotvm.apply_history_best(log), tvm.target.Target("llvm"):
        tuned = double(3, 4)
        assert (inner_extents(*tuned), inner_extents(*double(5, 4))) == ([1, 4], [1, 2])
    x = whole_numbers(3, 4)
    np.testing.assert_array_equal(results_of(*tuned, "llvm", [x])[0], x * 2)
    log.write_text('{"input": [], "version": 0.2}\n')
    with pytest.raises(tvm.StorageError, match="line 1 of"):
        autotvm.apply_history_best(log)


def test_the_best_records_are_printed_and_picked(tmp_path, capsys):
    times = [("a", 0.003), ("a", 0.0015), ("b", 0.002)]
    records = [autotvm.record.Record("llvm", workload, {"tile": str(time)}, time) for workload, time in times]
    autotvm.callback.progress_bar(10, prefix="[1/2] ")(records)
    assert capsys.readouterr().out == "[1/2] best of 3: 1.5 ms\n"
    log, best = tmp_path / "all.log", tmp_path / "best.log"
    autotvm.record.append(log, records)
    autotvm.record.pick_best(log, best)
    assert len(best.read_text().splitlines()) == 2
    assert list(autotvm.record.load_best(best).values()) == records[1:]


def test_a_configuration_adds_up_operations():
    cfg = autotvm.get_config()
    cfg.add_flop(6)
    cfg.add_flop(tvm.tir.IntImm("int32", 4) * 2)
    assert cfg.flop == 14


@auto_scheduler.register_workload
def row_sums(n):
    a = te.placeholder((n, n), name="A")
    return [a, topi.sum(a, 1)]


@pytest.mark.parametrize("name", ["GridSearchTuner", "XGBTuner", "GATuner"])
def test_the_other_tuners(name):
    tuner = getattr(autotvm.tuner, name)(autotvm.task.create("test/double", args=(3, 2), target="llvm"))
    tuner.tune(2, autotvm.measure_option(autotvm.LocalBuilder(timeout=5), autotvm.LocalRunner(number=1)))
    assert "False" in tuner.best_config.chosen["refuse"]


def test_a_search_task_gives_a_schedule_to_build(tmp_path):
    task, log = auto_scheduler.SearchTask(func=row_sums, args=(16,), target="llvm"), tmp_path / "log.json"
    assert "A[i0, k0]" in task.compute_dag
    task.tune(auto_scheduler.TuningOptions(2, measure_callbacks=[auto_scheduler.RecordToFile(log)], verbose=2))
    x = whole_numbers(16, 16)
    np.testing.assert_array_equal(results_of(*task.apply_best(log), "llvm", [x])[0], x.sum(1))
    assert "def main(A" in task.print_best(log)
    with pytest.raises(tvm.TuningError, match="has no record of"):
        auto_scheduler.SearchTask("row_sums", (8,), target="llvm").apply_best(log)


@auto_scheduler.register_workload
def product(n):
    a, b = (te.placeholder((n, n), "float16") for _ in range(2))
    return [a, b, topi.matmul(a, b)]


HOPPER = "cuda -arch=sm_90a"


def sizes_built(task, log):
    function = tvm.lower(*task.apply_best(log)).for_target(resolve_target(task.target))
    return function.sizes, str(function)


def test_the_first_releases_records_still_apply(caplog):
    with autotvm.apply_history_best(GOLDEN), tvm.target.Target("llvm"):
        assert inner_extents(*double(3, 4)) == [1, 4]
    x, task = whole_numbers(16, 16), auto_scheduler.SearchTask(row_sums, (16,), target="llvm")
    np.testing.assert_array_equal(results_of(*task.apply_best(GOLDEN), "llvm", [x])[0], x.sum(1))
    assert sizes_built(task, GOLDEN)[0] == {"rows_0": "2"}
    sizes, program = sizes_built(auto_scheduler.SearchTask(product, (1024,), target=HOPPER), GOLDEN)
    assert sizes == {"product_0": "192x32/1"} and "(192, 32)" in program
    assert not caplog.records


@pytest.mark.parametrize("sizes", [{"rows_0": "0"}, {"rows_0": "3"}, {"rows_7": "2"}])
def test_sizes_that_cannot_be_had_give_way_with_a_warning(tmp_path, caplog, sizes):
    task = auto_scheduler.SearchTask(row_sums, (16,), target="llvm")
    autotvm.record.append(tmp_path / "log", [autotvm.record.Record("llvm", task.workload_key, sizes, 1)])
    assert sizes_built(task, tmp_path / "log")[0] == te.create_prim_func(row_sums(16)).sizes
    assert "cannot have the sizes" in caplog.text


@pytest.mark.parametrize("kept", [5, 60, -1])
def test_a_log_that_was_edited_or_cut_short_loses_no_whole_record(tmp_path, kept):
    log, (first, second, *_) = tmp_path / "log", GOLDEN.read_text().splitlines(keepends=True)
    other = first.replace("llvm", "c")
    log.write_text(f"\ufeff{first}\ufeff{other}{second[:kept]}", "utf-8", newline="\r\n")
    seconds = [1e-6 if kept == -1 else 2e-6, 2e-6]
    assert [record.seconds for record in autotvm.record.load_best(log).values()] == seconds
    autotvm.record.append(log, [autotvm.record.Record("llvm", "next", {}, 3)])
    assert [record.seconds for record in autotvm.record.load_best(log).values()] == [*seconds, 3]
    for wrong, message in (
        (first.replace("2e-06", "NaN"), "no record"),
        (first.replace(": 1,", ": 2,"), "later release"),
    ):
        log.write_text(wrong)
        with pytest.raises(tvm.StorageError, match=message):
            autotvm.record.load_best(log)


def test_a_record_is_found_however_its_numbers_are_given(tmp_path, caplog):
    (tmp_path / "empty").touch()
    with autotvm.apply_history_best(GOLDEN), autotvm.apply_history_best(tmp_path / "empty"):
        assert inner_extents(*double(np.int64(3), te.placeholder((4,)).shape[0])) == [1, 4]
        assert not caplog.records
        double(5, 4)
    assert "('test/double', 5, 4) has no record for llvm" in caplog.text
