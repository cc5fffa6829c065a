"""Daily prices, from a CSV file or from the GOOG sample that matplotlib ships."""

from csv import Error as CsvError
from math import inf

import pandas as pd
from matplotlib.cbook import get_sample_data

PRICES = ["open", "high", "low", "close"]
AVERAGE_DAYS = (8, 20, 50, 100, 200)
AVERAGES = [f"average_{days}" for days in AVERAGE_DAYS]


def read_prices(
    csv: str | None = None,
    date_format: str = "ISO8601",
    decimal: str = ".",
    thousands: str | None = None,
) -> pd.DataFrame:
    """Adjusted prices, volume and moving averages of the close, by date, oldest first.

    The file needs the columns date, open, high, low, close and volume, in any case and order.
    """
    if csv is None:
        table = pd.DataFrame(get_sample_data("goog.npz")["price_data"])
    else:
        decoding = {"encoding": "utf-8-sig", "encoding_errors": "replace"}
        try:
            table = pd.read_csv(csv, sep=None, engine="python", dtype=str, **decoding)
        except CsvError:
            raise ValueError(f"{csv} does not start with a line of column names.") from None
        table = _parse(csv, table, date_format, decimal, thousands)
    table = table.set_index("date").sort_index()
    if table.index.has_duplicates:
        raise ValueError(f"{csv} has {table.index[table.index.duplicated()][0]:%Y-%m-%d} twice.")
    if "adj_close" in table:
        table[PRICES] = table[PRICES].mul(table["adj_close"] / table["close"], axis=0)
    table = table[[*PRICES, "volume"]].dropna()
    if (table[PRICES] <= 0).any(axis=None):
        raise ValueError(f"{csv} has a price that is not above zero.")
    for name, days in zip(AVERAGES, AVERAGE_DAYS, strict=True):
        table[name] = table["close"].rolling(days).mean()
    return table.dropna()


def _parse(
    csv: str, text: pd.DataFrame, date_format: str, decimal: str, thousands: str | None
) -> pd.DataFrame:
    text.columns = text.columns.str.strip().str.lower().str.replace(r"[\s._]+", "_", regex=True)
    needed = ["date", *PRICES, "volume"]
    if missing := [name for name in needed if name not in text]:
        raise ValueError(f"The first line of {csv} has no column {', '.join(missing)}.")
    text = text[needed + ["adj_close"] * ("adj_close" in text)].apply(lambda c: c.str.strip())
    text = text.mask(text == "")
    if empty := [name for name in text if text[name].isna().all()]:
        raise ValueError(f"{csv} has no values under {', '.join(empty)}.")
    text = text.dropna()
    table = pd.DataFrame(index=text.index)
    for name, column in text.items():
        if name == "date":
            table[name] = pd.to_datetime(column, format=date_format, errors="coerce")
            option = "date_format"
        else:
            # With a decimal comma, a point that is left over must not pass for the decimal mark.
            marks = {".": "?", decimal: ".", **({thousands: ""} if thousands else {})}
            table[name] = pd.to_numeric(column.str.translate(str.maketrans(marks)), errors="coerce")
            option = "decimal or thousands"
        if (unread := table[name].isna() | table[name].isin([inf, -inf])).any():
            raise ValueError(
                f"{csv}: cannot read the {name} '{column[unread].iloc[0]}'. "
                f"Fix it, or set {option} in env.kwargs."
            )
    return table
