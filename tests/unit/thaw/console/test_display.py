from thaw.console import display
from thaw_core.stages.progress import Progress


def test_time_left_follows_the_pace_and_leaves_out_loading_and_resumed_work(monkeypatch, capsys):
    clock = iter([0, 100, 140])
    shown = display.Display()
    monkeypatch.setattr(display, "monotonic", lambda: next(clock))
    shown.begin("judge")
    shown.update("judge", Progress(done=50, total=100))
    shown.update("judge", Progress(done=60, total=100))
    assert capsys.readouterr().err.splitlines() == ["judge: 50%", "judge: 60%, 3 min left"]


def test_a_step_with_nothing_to_count_says_what_it_waits_for(monkeypatch, capsys):
    clock = iter([0, 40, 80])
    shown = display.Display()
    monkeypatch.setattr(display, "monotonic", lambda: next(clock))
    shown.begin("train")
    shown.update("train", Progress(done=0, total=0, detail="waiting for Ray"))
    shown.update("train", Progress(done=0, total=0))
    assert capsys.readouterr().err.splitlines() == ["train: waiting for Ray", "train: running"]
