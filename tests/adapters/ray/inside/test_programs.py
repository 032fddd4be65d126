import re

from benchmarks import ray_workers
from tests.programs import run_program


def test_the_example_starts_a_ray_and_redirects_a_stuck_child():
    ended = run_program("""
        import runpy
        runpy.run_path("docs/examples/ray_workers.py", run_name="__main__")
    """)

    assert ended.returncode == 0, ended.stderr
    assert re.search(r"miner: .*Give up.*1 ok, 1 failed or cut off", ended.stdout)
    assert re.search(r"scout: .*1 ok, 0 failed", ended.stdout)
    assert "Still running: 0" in ended.stdout


async def test_the_benchmark_reports_latency_cost_and_what_they_imply(monkeypatch, capsys):
    monkeypatch.setattr(ray_workers, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(ray_workers, "INTERRUPTS", 3)

    await ray_workers.main(rounds=1, children=1)

    figures = r"interrupt, median, ms +\d.*CPU for a step, ms +\d.*to 10,000.*\d steps a second"
    assert re.search(figures, capsys.readouterr().out, re.DOTALL)
