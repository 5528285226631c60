"""Builds small search-term reports for May 2026."""


def build_period_report(first_day, last_day, clicks, term="socks"):
    """Returns a report with one row, which is the total of a period."""
    title = f"{first_day} May 2026 - {last_day} May 2026"
    return f"{title}\nSearch term,Campaign,Ad group,Clicks\n{term},Run,Socks,{clicks}\n"


def build_daily_report(first_day, last_day):
    """Returns a report with one row for each day, in which day n has n clicks."""
    rows = [f"2026-05-{day:02},socks,Run,Socks,{day}\n" for day in range(first_day, last_day + 1)]
    return "".join(["Day,Search term,Campaign,Ad group,Clicks\n", *rows])
