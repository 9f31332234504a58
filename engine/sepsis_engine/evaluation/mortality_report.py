"""A mortality model's evaluation as one self-contained page, and its model card."""

from functools import partial

from matplotlib.axes import Axes

from sepsis_engine.evaluation.figures import Figures
from sepsis_engine.evaluation.model_card import render
from sepsis_engine.evaluation.mortality import was_trained_on
from sepsis_engine.evaluation.plots import picture
from sepsis_engine.evaluation.report import page
from sepsis_engine.mortality.manifest import MortalityManifest
from sepsis_engine.mortality.model import MortalityModel
from sepsis_engine.sufficiency import ADULT_AGE
from sepsis_engine.variables import VARIABLES


def as_html(figures: Figures) -> str:
    shares = figures["less_data"]["shares"]
    plots = [picture(partial(draw, shares=shares)) for draw in (_uncertainty, _auroc)]
    return page("mortality.html", figures, plots=plots)


def _uncertainty(axes: Axes, shares: list[Figures]) -> None:
    for kind in shares[0]["medians"]:
        medians = [share["medians"][kind] for share in shares]
        axes.plot(_names(shares), medians, marker="o", label=kind.title())
    axes.set(title="Uncertainty", xlabel="Values kept", ylabel="Median variance of the log odds")
    axes.set_ylim(bottom=0)


def _auroc(axes: Axes, shares: list[Figures]) -> None:
    axes.plot(_names(shares), [share["auroc"] for share in shares], marker="o")
    axes.set(title="AUROC", xlabel="Values kept")


def _names(shares: list[Figures]) -> list[str]:
    return [f"{share['share']:.0%}" for share in shares]


def mortality_card(manifest: MortalityManifest) -> str:
    shipped = MortalityModel.load()
    return render(
        "mortality/card.md.jinja",
        manifest,
        inputs=[VARIABLES[name].label for name, facts in manifest.variables.items() if facts.scale],
        on_physionet=all(was_trained_on(source, shipped) for source in manifest.data),
        adult=ADULT_AGE,
    )


if __name__ == "__main__":
    print(mortality_card(MortalityModel.load().manifest), end="")
