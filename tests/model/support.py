"""Small towers that need no graph."""

from hetmatch_tf.core.settings import TowerSettings
from hetmatch_tf.core.tower_config import TowerSpec
from hetmatch_tf.model.base import seed_initializers
from hetmatch_tf.model.towers import Towers

SMALL_SPEC = TowerSpec(
    relations=["ad_click", "keyword_click"],
    counts={"ad": 3, "item": 2, "keyword": 5, "term": 7, "tag": 2},
    fields={"ad": ["title"], "item": ["title"], "keyword": ["title"]},
    boundaries={},
    neighbours=2,
)


def create_small_towers(seed=0, spec=SMALL_SPEC, **settings):
    with seed_initializers(seed):
        return Towers(spec, TowerSettings(width=4, latent=2, **settings))
