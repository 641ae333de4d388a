import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from massest import MassAnomalyDetector
from massest.anomaly._report_plot import render_score_histogram


class PageParser(HTMLParser):
    """Build an element tree, and fail on a tag that is closed out of order."""

    def __init__(self):
        super().__init__()
        self.builder = ElementTree.TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, dict(attrs))
        if tag in ("meta", "br"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def parse_page(source):
    parser = PageParser()
    parser.feed(source)
    return parser.builder.close()


def get_text(element):
    return "".join(element.itertext())


def get_section(page, name):
    return page.find(f".//section[@id='{name}']")


def read_marked_cells(section, css_class):
    """Return ``{(row label, column name): texts}`` for the cells of this class."""
    cells = {}
    for row in section.iter("tr"):
        if row.get("class") == "header":
            names = list(map(get_text, row))
        for name, cell in zip(names, row, strict=False):
            if cell.get("class") == css_class:
                cells[get_text(row[0]), name] = [text.text for text in cell.iter("bdi")]
    return cells


def make_orders(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    quantity = rng.integers(1, 20, n_rows)
    price = rng.uniform(10, 50, n_rows).round(2)
    city = rng.choice(["Paris", "London", "Zürich"], n_rows)
    return pd.DataFrame(
        {"city": city, "quantity": quantity, "price": price, "total": (quantity * price).round(2)}
    )


@pytest.fixture(scope="module")
def detector():
    return MassAnomalyDetector(random_state=0).fit(make_orders(2000))


@pytest.fixture
def orders():
    orders = make_orders(100, seed=1)
    orders.loc[3] = ["Paris", 10, 25.5, 25500.0]
    orders.loc[7, "city"] = "Pariss"
    return orders


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: frame.to_dict("records"),
    ],
    ids=["pandas", "polars", "records"],
)
def test_wrong_cells_are_marked_with_expected_values_and_reasons(detector, orders, convert):
    section = get_section(parse_page(detector.render_report(convert(orders))), "errors")
    assert read_marked_cells(section, "wrong") == {
        ("3", "total"): ["25500", "255"],
        ("7", "city"): ["Pariss", "Paris"],
    }
    for reason in detector.find_errors(orders).reason:
        assert reason in get_text(section)


def test_summary_equals_summarize_errors(detector, orders):
    orders.loc[20:24, "total"] *= 100
    section = get_section(parse_page(detector.render_report(orders)), "summary")
    lines = [[get_text(row[k]) for k in (0, 1, 2, 4)] for row in section.iter("tr")]
    assert lines[1:] == detector.summarize_errors(orders).astype(str).to_numpy().tolist()


def test_unusual_rows_are_listed_apart_from_rows_with_wrong_cells(orders):
    detector = MassAnomalyDetector(contamination=0.05, random_state=0).fit(make_orders(2000))
    page = parse_page(detector.render_report(orders))
    expected = detector.report(orders).drop(index=[3, 7])
    assert len(expected) > 1
    marked_cells = read_marked_cells(get_section(page, "unusual"), "unusual")
    assert list(marked_cells) == [(str(row), name) for row, name in expected.column.items()]
    assert f"{len(expected)} other rows are unusual" in get_text(page)


def test_user_text_is_escaped_and_the_page_loads_nothing():
    markup = "</td><script>\"&amp;'東"
    orders = make_orders(1000).replace("Paris", markup).add_prefix(markup)
    orders.index = [f"{markup}{row}" for row in range(len(orders))]
    detector = MassAnomalyDetector(random_state=0).fit(orders)
    orders.iloc[5, 0] = markup + "x"
    source = detector.render_report(orders[:50])
    page = parse_page(source)
    assert source.isascii()
    assert read_marked_cells(get_section(page, "errors"), "wrong") == {
        (f"{markup}5", f"{markup}city"): [markup + "x", markup]
    }
    assert not re.search(r"<script|<link|<img|src=|url\(|@import|href=\"[^#]", source)


def test_ten_thousand_errors_give_a_small_page_that_keeps_rare_error_types(detector):
    orders = make_orders(10_001, seed=2)
    orders.loc[:9999, "total"] *= 1000
    orders.loc[10_000, "city"] = "Pariss"
    source = detector.render_report(orders)
    section = get_section(parse_page(source), "errors")
    shown_rows = {row for row, _ in read_marked_cells(section, "wrong")}
    assert len(source) < 50_000
    assert "10000" in shown_rows
    assert f"Not shown: {10_001 - len(shown_rows):,} more rows" in get_text(section)


def test_wide_table_shows_marked_columns_and_states_what_is_omitted():
    X = np.random.default_rng(0).normal(50, 1, size=(500, 30)).round(2)
    detector = MassAnomalyDetector(random_state=0).fit(X)
    X = np.full((30, 30), 50.0)
    np.fill_diagonal(X, -999)
    page = parse_page(detector.render_report(X))
    marked_cells = read_marked_cells(get_section(page, "errors"), "wrong")
    assert set(marked_cells) == {(str(k), str(k)) for k in range(30)}
    assert "10 of the 30 columns" in get_text(page)
    assert "Not shown: 10 more lines with 10 cells" in get_text(page)


def test_long_text_is_truncated(orders):
    detector = MassAnomalyDetector(ignore_features=["comment"], random_state=0)
    detector.fit(make_orders(1000).assign(comment="none"))
    source = detector.render_report(orders.assign(comment="x" * 100_000))
    assert "x" * 39 + "…" in get_text(parse_page(source))
    assert "x" * 40 not in source


@pytest.mark.parametrize("n_rows", [0, 1, 20])
def test_table_without_anomalies_says_so(detector, n_rows):
    page = parse_page(detector.render_report(make_orders(20, seed=3)[:n_rows]))
    assert "No wrong cells were found. No row is unusual as a whole." in get_text(page)
    assert page.find(".//table") is None


def test_wide_sparse_table_lists_unusual_rows_only():
    X = sparse.random(300, 3000, density=0.005, format="csr", random_state=0)
    detector = MassAnomalyDetector(contamination=0.1, random_state=0).fit(X)
    page = parse_page(detector.render_report(X))
    assert "Single cells are not tested" in get_text(page)
    assert len(read_marked_cells(get_section(page, "unusual"), "unusual")) == 20
    assert f"Not shown: {len(detector.report(X)) - 20} more rows" in get_text(page)


def test_unfitted_detector_raises(orders):
    with pytest.raises(NotFittedError):
        MassAnomalyDetector().render_report(orders)


@pytest.mark.parametrize("threshold", [-5.0, 0.0, 0.3])
@pytest.mark.parametrize("min_score", [-6.0, -1e30, -np.inf])
def test_histogram_splits_all_rows_at_the_threshold(threshold, min_score):
    boundary_scores = [min_score, threshold, np.nextafter(threshold, -np.inf)]
    scores = np.append(np.random.default_rng(0).normal(size=500), boundary_scores)
    svg = ElementTree.fromstring(render_score_histogram(scores, threshold))
    threshold_x = float(svg.find("path[@stroke-dasharray]").get("d")[1:].split()[0])
    bars = [(float(bar.get("x")), int(get_text(bar))) for bar in svg.iter("rect")]
    assert sum(count for _, count in bars) == len(scores)
    assert sum(count for x, count in bars if x < threshold_x) == np.sum(scores < threshold)
    assert all(0 < x < 1100 for x, _ in bars)
