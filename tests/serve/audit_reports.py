"""An invented Google Ads account whose best and worst queries are obvious."""

import csv
import io

WASTEFUL_QUERY = "free kettle manual"
CONVERTING_QUERY = "gooseneck kettle"
HTML_INJECTION = '<img src=x onerror="window.injected=1"><b>&amp;'
CAMPAIGN = f"Kitchen {HTML_INJECTION}"
METRIC_COLUMNS = "Clicks,Impr.,Cost,Conversions"
COLORS = ["red", "blue", "green", "black", "white", "grey", "pink", "cream", "copper", "silver"]


def format_report(title, header, rows):
    stream = io.StringIO()
    csv.writer(stream).writerows([[title], ["March 1, 2026 - March 31, 2026"], header.split(","), *rows])
    return stream.getvalue().encode()


def create_search_terms(account="Shop"):
    """Returns a report of 2,600 clicks at 1.00 each, with 182 conversions."""
    totals = {
        "kettle": {f"{color} kettle": (50, 1) for color in COLORS},
        "teapot": {f"{color} teapot": (50, 1) for color in COLORS},
    }
    totals["kettle"] |= {CONVERTING_QUERY: (300, 60), "glass kettle": (300, 50), "travel kettle": (300, 52)}
    totals["kettle"] |= {WASTEFUL_QUERY: (400, 0), "repair kettle lid": (300, 0)}
    rows = [
        [account, CAMPAIGN, f"{keyword}s", query, keyword, "Broad match", clicks, clicks * 20, clicks, orders]
        for keyword, queries in totals.items()
        for query, (clicks, orders) in queries.items()
    ]
    header = f"Account name,Campaign,Ad group,Search term,Keyword,Match type,{METRIC_COLUMNS}"
    return format_report("Search terms report", header, rows)


def create_keywords(account="Shop"):
    """Returns the keywords that bought the clicks of `create_search_terms`. Each one bids 1.20."""
    rows = [
        [
            account,
            CAMPAIGN,
            f"{keyword}s",
            keyword,
            "Broad match",
            "Enabled",
            "1.20",
            clicks,
            clicks * 20,
            clicks,
            orders,
        ]
        for keyword, clicks, orders in [("kettle", 2100, 172), ("teapot", 500, 10)]
    ]
    header = f"Account name,Campaign,Ad group,Keyword,Match type,Keyword status,Max. CPC,{METRIC_COLUMNS}"
    return format_report("Search keyword report", header, rows)
