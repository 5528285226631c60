"""Small invented reports of each ad platform."""

import xlsxwriter

from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.platforms import read_reports

GOOGLE_TERMS = """Search terms report
1 May 2026 - 30 May 2026
Search term,Match type,Added/Excluded,Campaign,Ad group,Clicks,Impr.,Cost,Conversions
dome tent,Exact match,Added,Camping,Tents,400,8000,400.00,40
pop up tent,Broad match,None,Camping,Tents,60,900,48.00,9
zelt für zwei,Broad match,None,Camping,Tents,20,300,30.00,3
"tent, green",Broad match,None,Camping,Tents,10,200,5.00,2
=tent,Broad match,None,Camping,Tents,4,100,2.00,1
pop up dome,Broad match,None,Camping,Tents,5,100,2.00,0
tent repair,Broad match,None,Camping,Tents,150,3000,150.00,0
circus tent,Broad match,None,Camping,Tents,300,4000,300.00,1
tent hire,Broad match,None,Camping,Tents,4,90,2.00,0
used tent,Broad match,Excluded,Camping,Tents,10,90,5.00,3
tent 020 7946 0018,Broad match,None,Camping,Tents,2,9,1.00,1
gas stove,Broad match,None,Camping,Tents,10,100,5.00,2
camp kit,Broad match,None,Camping,Tents,10,100,5.00,1
camp kit,Broad match,None,Camping,Stoves,10,100,6.00,4
gas stove,Exact match,Added,Camping,Stoves,100,2000,100.00,10
"""
GOOGLE_KEYWORDS = """Search keyword report
1 May 2026 - 30 May 2026
Keyword status,Keyword,Match type,Campaign,Ad group,Max. CPC,Clicks,Impr.,Cost,Conversions
Enabled,[dome tent],Exact match,Camping,Tents,1.20,400,8000,400.00,40
Enabled,Großes Zelt,Broad match,Camping,Tents,1.00,200,4000,200.00,0
Enabled,[tipi],Exact match,Camping,Tents,1.00,0,0,0.00,0
Enabled,+bivvy +bag,Broad match,Camping,Tents,1.00,0,0,0.00,0
Paused,[yurt],Exact match,Camping,Tents,1.00,0,0,0.00,0
Enabled,[gas stove],Exact match,Camping,Stoves,1.10,100,2000,100.00,10
"""
MICROSOFT_TERMS = """"Report Name: Queries"
"Report Time: 5/1/2026,5/30/2026"

"AdGroupName","AdGroupId","Keyword","SearchQuery","BidMatchType","Impressions","Clicks","Spend"
"Tents","9000000000000007","tent","family tents","Broad","200","12","9.00"
"Tents","9000000000000007","tent","weather today","Broad","200","12","9.00"
"""
_PRODUCT = "Sponsored Products"
_LONG_ID = "900000000000000012"
_ID_COLUMNS = ["Product", "Campaign ID", "Ad Group ID"]
_METRIC_COLUMNS = ["Impressions", "Clicks", "Spend", "Orders"]
AMAZON_BULK = {
    "Sponsored Products Campaigns": [
        [*_ID_COLUMNS, "Entity", "Keyword ID", "Campaign Name", "Ad Group Name", "Targeting Type",
         "State", "Keyword Text", "Match Type", *_METRIC_COLUMNS],
        [_PRODUCT, "11", "", "Campaign", "", "Discover", "", "Auto", "enabled"],
        [_PRODUCT, "11", "21", "Ad Group", "", "", "All", "", "enabled"],
        [_PRODUCT, _LONG_ID, "", "Campaign", "", "Harvest", "", "Manual", "enabled"],
        [_PRODUCT, _LONG_ID, "022", "Ad Group", "", "", "Tents", "", "enabled"],
        [_PRODUCT, _LONG_ID, "022", "Keyword", "31", "", "", "", "enabled", "tent", "Exact", 900, 50, 40, 5],
        [_PRODUCT, _LONG_ID, "022", "Keyword", "32", "", "", "", "enabled", "tipi", "Exact", 0, 0, 0, 0],
        [_PRODUCT, _LONG_ID, "022", "Negative Keyword", "33", "", "", "", "enabled", "toy",
         "Negative Phrase"],
    ],
    "SP Search Term Report": [
        [*_ID_COLUMNS, "Customer Search Term", *_METRIC_COLUMNS],
        [_PRODUCT, "11", "21", "beach tent", 100, 10, 6, 2],
        [_PRODUCT, "11", "21", "toy tent", 100, 10, 6, 2],
        [_PRODUCT, "11", "21", "lantern", 100, 10, 6, 2],
    ],
}  # fmt: skip


def read_source(directory, *contents):
    """Imports reports in memory, and returns their `AccountSource`. See `write_report` for their form."""
    paths = [write_report(directory / f"report{index}", content) for index, content in enumerate(contents)]
    return AccountSource.from_tables(read_reports(paths, ReadOptions()).tables)


def write_report(base_path, report):
    """Writes the text of a CSV file, or the rows of a workbook by sheet name, and returns the path."""
    if isinstance(report, str):
        base_path.with_suffix(".csv").write_text(report, encoding="utf-8")
        return f"{base_path}.csv"
    with xlsxwriter.Workbook(f"{base_path}.xlsx") as workbook:
        for sheet_name, rows in report.items():
            sheet = workbook.add_worksheet(sheet_name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return f"{base_path}.xlsx"
