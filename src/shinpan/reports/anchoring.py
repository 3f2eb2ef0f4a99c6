"""What re-anchoring a rubric did, in the terminal."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from shinpan.text import Language, Text

if TYPE_CHECKING:
    from shinpan.analysis.estimates.reanchoring import BeforeAndAfter

_FIGURES = {
    "exact": Text("Same score", "点数の一致率"),
    "weighted_kappa": Text("Weighted kappa", "重み付きカッパ係数"),
    "spearman": Text("Spearman", "順位相関係数"),
    "distance": Text("Mean distance in points", "点数の差の平均"),
}
_HEADINGS = (Text("Agreement with people", "人との一致"), Text("Before", "変更前"), Text("After", "変更後"))
_CLOSER = Text("The judge is now closer to people.", "評価モデルの点数が人の評価に近づきました。")
_FURTHER = Text(
    "The judge is now further from people. Keep the old rubric.",
    "評価モデルの点数が人の評価から離れました。元のルーブリックを使ってください。",
)
_UNCLEAR = Text("These cases show no clear change.", "これらのケースでは、はっきりした変化は見られません。")
_UNMEASURED = Text(
    "Agreement was not measured, because too few cases could be judged. Check the judge with `shinpan run`.",
    "評価できたケースが少なく、一致度を測れませんでした。`shinpan run` で評価モデルを確認してください。",
)


def print_anchoring(measured: "BeforeAndAfter | None", language: Language, console: Console) -> None:
    if measured is None:
        return console.print(_UNMEASURED[language])
    low, high = measured.interval
    console.print((_CLOSER if high < 0 else _FURTHER if low > 0 else _UNCLEAR)[language], style="bold")
    table = Table(*(heading[language] for heading in _HEADINGS), box=box.SIMPLE_HEAD)
    for name, label in _FIGURES.items():
        values = (getattr(side, name) for side in (measured.before, measured.after))
        table.add_row(label[language], *("–" if value is None else f"{value:.2f}" for value in values))
    console.print(table)
    change = Text(
        f"On {measured.cases} cases that gave no example, the mean distance changed by "
        f"{measured.change:+.2f} points (95% interval {low:+.2f} to {high:+.2f}).",
        f"例に使っていない {measured.cases} 件で、点数の差の平均は {measured.change:+.2f} 点変化しました"
        f"（95% 区間 {low:+.2f}〜{high:+.2f}）。",
    )
    return console.print(change[language], highlight=False)
