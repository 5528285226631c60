"""Invented search-term reports with known conversion rates, and the cuts that are planned from them."""

import numpy as np

from hetmatch_tf.plan.brands import add_term_classes
from hetmatch_tf.plan.conversion import fit_conversion_model
from hetmatch_tf.plan.negatives import find_negatives
from hetmatch_tf.plan.pauses import find_pauses
from hetmatch_tf.plan.settings import PlanSettings
from tests.plan.accounts import import_source, read_batch

USUAL_RATE = 0.1
PRODUCTS = ["kettle", "teapot", "mug", "jug"]
MODIFIERS = ["free", "glass", "steel", "red", "small"]


def simulate_report(seed, rate_by_word=None, term_count=1500):
    """Each click costs 1 and converts at `USUAL_RATE`, unless its term has a word of `rate_by_word`."""
    random = np.random.default_rng(seed)
    lines = ["Search term,Campaign,Ad group,Keyword,Clicks,Cost,Conversions"]
    for _ in range(term_count):
        product = random.choice(PRODUCTS)
        words = [random.choice(MODIFIERS), product, "".join(random.choice(list("bdfgklmnprtv"), 7))]
        rate = min((rate_by_word or {}).get(word, USUAL_RATE) for word in words)
        clicks = random.geometric(0.4)
        lines.append(
            f"{' '.join(words)},Kitchen,{product},{product},{clicks},{clicks},{random.binomial(clicks, rate)}"
        )
    return "\n".join(lines) + "\n"


def fit_model(directory, *reports, **setting_values):
    """Returns the conversion model of some reports, with its batch and its settings."""
    settings = PlanSettings(**setting_values)
    batch = add_term_classes(read_batch(import_source(directory, *reports), **setting_values), settings)
    return fit_conversion_model(batch, settings), batch, settings


def find_cuts(directory, *reports, protected=(), **setting_values):
    """Returns the pauses and the negatives."""
    model, batch, settings = fit_model(directory, *reports, **setting_values)
    pauses = find_pauses(model, batch, settings, protected)
    return pauses, find_negatives(model, batch, settings, pauses)
