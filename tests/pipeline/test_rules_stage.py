"""How versions store, keep and drop business rules. The stages are stubs."""

import dataclasses

import pytest

import hetmatch_tf
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.pipeline import stages
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.registry.versions import Version
from tests.pipeline.stub_job import StubJob
from tests.pipeline.support import install_stub_builders

ALLOW_TEA = '[[rule]]\nallow = ["tea"]\n'
ALLOW_MUGS = '[[rule]]\nallow = ["mugs"]\n'


class RulesJob(StubJob):
    """A `StubJob` whose rules stage stores the file."""

    def __init__(self, directory, monkeypatch):
        super().__init__(directory)
        self.rules_path = directory / "rules.toml"
        self.built_names = install_stub_builders(monkeypatch)
        definitions = {definition.name: definition for definition in stages.STAGE_DEFINITIONS}
        definitions["rules"] = dataclasses.replace(definitions["rules"], build=self._build_rules)
        monkeypatch.setattr(stages, "STAGE_DEFINITIONS", list(definitions.values()))
        monkeypatch.setattr(stages.Stages, "_validate_rules", lambda _: None)

    def push_rules(self, text, **settings):
        self.rules_path.write_text(text)
        self.push_version(rules=self.rules_path, **settings)

    def read_version(self, number=None):
        """Returns the number of the version, and its rules or None."""
        version = Version.load(str(self.output_directory), number)
        path = f"{version.directory}/rules/rules.toml"
        return version.number, storage.read_bytes(path).decode() if storage.path_exists(path) else None

    def _build_rules(self, context):
        self.built_names.append("rules")
        storage.write_text(f"{context.target_directory}/rules.toml", context.rules_source.text)


@pytest.fixture
def job(tmp_path, monkeypatch):
    job = RulesJob(tmp_path, monkeypatch)
    job.push_rules(ALLOW_TEA)
    job.built_names.clear()
    return job


def test_only_new_content_rebuilds_scoring_and_export(job):
    job.push_version(rules=job.rules_path.rename(job.rules_path.with_name("moved.toml")))
    assert (job.built_names, job.read_version()) == ([], (1, ALLOW_TEA))
    job.push_rules(ALLOW_MUGS)
    assert (job.built_names, job.read_version()) == (["rules", "score", "export"], (2, ALLOW_MUGS))


def test_omitted_flag_keeps_the_serving_rules_until_none_drops_them(job, capfd):
    job.push_rules(ALLOW_MUGS)
    job.roll_back_version()
    job.push_version(seed=1)
    assert job.read_version() == (3, ALLOW_TEA)
    assert "Keeping the business rules" in capfd.readouterr().err
    job.push_version(seed=1, rules="none")
    job.push_version(seed=2)
    assert job.read_version() == (5, None)


def test_pending_rules_pass_only_to_pending_versions(job):
    job.push_rules(ALLOW_MUGS, manual_promotion=True)
    job.push_version(seed=1, manual_promotion=True)
    job.push_version(seed=2)
    assert (job.read_version(3), job.read_version()) == ((3, ALLOW_MUGS), (4, ALLOW_TEA))


def test_lost_rules_stop_a_load_and_a_run(job):
    for directory in ("rules", "models/1/rules"):
        storage.remove_directory(str(job.output_directory / directory))
    with pytest.raises(InputError, match="rules is missing"):
        hetmatch_tf.load(job.output_directory)
    with pytest.raises(InputError, match="business rules are lost"):
        job.push_version(seed=1)


def test_rescoring_reads_the_stored_copy_and_not_the_edited_file(job):
    job.rules_path.write_text(ALLOW_MUGS)
    version = Version.load(str(job.output_directory))
    rescoring_stages = RescoringStages(OutputDirectory(str(job.output_directory)), version, version.settings)
    assert rescoring_stages.run_model_stages().rules == f"{version.directory}/rules"
    assert job.built_names == []
