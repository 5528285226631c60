"""Audits ad accounts in one step, from report files to a workbook.

    from hetmatch_tf.audit import audit_reports

    audit = audit_reports(["search_terms.csv"], "audit.xlsx", max_cpa=12)
    print(audit.top_changes)

`run` reads the reports, plans the changes, and collects the tables of `summary`, `phrases`, `queries`,
`unread_data` and `results` in an `Audit`. `sheets` arranges them, and `workbook` writes them. `output`
does both, and protects existing files. `history` reads the decisions in an earlier workbook.
"""

from hetmatch_tf.audit.output import audit_reports, save_audit
from hetmatch_tf.audit.result import Audit
from hetmatch_tf.audit.run import run_audit
from hetmatch_tf.audit.sheet_reading import is_audit_workbook
from hetmatch_tf.audit.workbook import write_workbook

__all__ = ["Audit", "audit_reports", "is_audit_workbook", "run_audit", "save_audit", "write_workbook"]
