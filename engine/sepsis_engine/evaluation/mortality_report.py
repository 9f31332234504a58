"""This module writes a mortality model's evaluation page and its model card."""

from sepsis_engine.evaluation.model_card import render
from sepsis_engine.evaluation.mortality import MortalityFigures, was_trained_on
from sepsis_engine.evaluation.naming import named
from sepsis_engine.evaluation.report import page
from sepsis_engine.mortality.manifest import MortalityManifest
from sepsis_engine.mortality.model import MortalityModel
from sepsis_engine.sufficiency import ADULT_AGE
from sepsis_engine.variables import VARIABLES


def as_html(figures: MortalityFigures) -> str:
    return page("mortality.html", named(figures))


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
