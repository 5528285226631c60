import pytest

from hetmatch_tf.encoder.stage import EncodingJob, encode_nodes
from hetmatch_tf.graph.category_centroids import write_revised_categories
from hetmatch_tf.graph.store import Graph
from tests.support import build_rows, build_test_graph

KETTLE_TITLES = ["Glass kettle", "Steel kettle", "Electric kettle", "Travel kettle", "Stovetop kettle"]
LAMP_TITLES = ["Warm desk lamp", "Warm floor lamp", "Warm reading lamp", "Warm wall light", "Table lamp"]


def get_category_names(graph):
    names = [graph.classifier.names[category] for category in graph.ad_categories]
    return dict(zip(graph.ads["ad_id"], names, strict=True))


@pytest.mark.slow
def test_encoder_votes_on_category_of_logged_ad_without_keywords(tmp_path, model_directory):
    ads = [(title, title, "kettles") for title in KETTLE_TITLES]
    ads += [(title, title, "lamps") for title in LAMP_TITLES]
    clicks = [(ad_id, category) for ad_id, _, category in ads]
    ads += [("teapot", "Teapot", None), ("chandelier", "Chandelier", None), ("given", "Samovar", "lamps")]
    tables = {
        "ads": build_rows("ad_id title category", *ads),
        "ad_clicks": build_rows("ad_id keyword", *clicks, *clicks),
    }
    graph = build_test_graph(tmp_path, tables)
    term_categories = get_category_names(graph)
    assert term_categories["teapot"] == term_categories["chandelier"]

    job = EncodingJob(
        str(tmp_path / "encode"), [str(model_directory / "encode")], str(tmp_path / "checkpoints")
    )
    encode_nodes(graph.read_encoder_texts(), "auto", job)
    write_revised_categories(graph.directory, job.output_directory)

    revised = Graph(graph.directory, encode_directory=job.output_directory)
    expected = term_categories | {"teapot": "kettles", "chandelier": "lamps", "given": "lamps"}
    assert get_category_names(revised) == expected
