import pytest

from tests.audit.reports import audit_files, write_report


@pytest.fixture(scope="session")
def kitchen_audit(tmp_path_factory):
    """The audit of `TERMS`."""
    return audit_files(write_report(tmp_path_factory.mktemp("audit") / "terms.csv"))
