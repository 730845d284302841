import numpy as np
import polars as pl
import pytest
from saved_tables import as_csv, as_parquet, as_workbook, cells, orders, quick, totals

from densekit.tables.io.files import ReadOptions, read_chunks

ABC = "name,a,b\nx,10,1\ny,20,2\nz,30,3\n"
SHOPS = "region,shop,sales\nNorth,A,110\nNorth,B,245\n{}\nSouth,C,72\nSouth,D,318\n{}\n"


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        (ABC + "Total,60,6\n", 3),
        (ABC + "Sum,60,\n", 3),
        ("name,a\nx,104\ny,215\nz,377\nw,151\nAverage,211.75\n", 4),
        (ABC + "합계,60,6\n", 3),
        (ABC + "Yhteensä,60,6\n", 3),
        ("shop,n\nNorth,355\nA,110\nB,245\nSouth,390\nC,72\nD,318\nΣύνολο,745\n", 4),
        (SHOPS.format("North,Razem,355", "South,Razem,390\nOgółem,,745"), 4),
        (ABC + "\nTOTAL:,60,2\n\nSource: our own books,,\n", 3),
        (ABC + "Total,60,6\nMean,20,2\n", 3),
        ("shop,sales\nA,10\nB,25\nC,7\nTotal,42\n", 3),
        ("shop,sales\nTotal,420\nA,100\nB,251\nC,69\n", 3),
        ("shop,share\nA,33.3%\nB,33.3%\nC,33.3%\nTotal,100.0%\n", 3),
        ("shop;Umsatz\nA;1.200\nB;950\nC;2.310\nGesamt;4.460\n", 3),
        ("shop;Umsatz\nA;12,50 €\nB;9,25 €\nC;3,10 €\nTotal;24.85\n", 3),
        ("year,sales\n2021,120\n2022,135\nTotal,255\n", 2),
        ("brand,litres\nTotal,120\nShell,135\nTotal,98\nEsso,211\nTotal,564\n", 4),
        (SHOPS.format("North,Total,355", "South,Total,390"), 4),
        (SHOPS.format("North Total,,355", "South Total,,390\nGrand Total,,745"), 4),
        (SHOPS.format(",Subtotal,355", ",Subtotal,390\nEast,E,5\n,Subtotal,5"), 5),
        ("shop,sales\nNorth total,355\nA,110\nB,245\nSouth total,390\nC,72\nD,318\n", 4),
    ],
)
def test_a_label_with_sums_or_means_is_left_out_aloud(read_aloud, text, n_rows):
    frame, said = read_aloud(text, decimal="," if ";" in text else None)
    assert frame.height == n_rows
    assert ": totals." in said and "Kept" not in said


@pytest.mark.parametrize(
    "text",
    [
        ABC + "TOTAL:,9999,9999\n",
        ABC + "Total,61,\n",
        "shop,sales\nA,100\nB,150\nC,250\n",
        "threads,memory\n1,64\n1,64\n2,128\n4,256\n8,512\n16,1024\n",
        as_csv([*cells(orders()), totals(orders(), "")]).decode(),
        SHOPS.format("North,All,355", "South,All,390\nEast,E,5170\nEast,F,2213\nEast,All,7383")
        + "West,G,17\n" * 8,
    ],
)
def test_in_doubt_the_row_stays_with_a_warning(read_aloud, text):
    frame, said = read_aloud(text)
    assert frame.height == text.count("\n") - 1
    assert said.startswith("Kept row") and "may be a total" in said


@pytest.mark.parametrize(
    "text",
    [
        "grade,price\nGood,10\nPoor,30\nAverage,22\nAverage,20\n",
        "loss,cost\nTotal loss,900\nPartial,100\nPartial,200\nTotal loss,800\n",
        "n,square\n1,1\n2,4\n3,9\n4,16\n100,10000\n",
        "grade,price\nAverage,5\nGood,10\nPoor,90\nFair,135\nAverage,60\n",
        "brand,price\nShell,1.71\nEsso,1.68\nAral,1.75\nTotal,1.73\n",
        "brand,pumps\nShell,1\nEsso,2\nTotal,3\n",
        "grade,price\nGood,10\nPoor,30\nAverage,20\n",
        "brand,n\nShell,19\nEsso,30\nTotal,49\nAral,10\nBP,25\n",
        "name,age\nAnn,30\nBob,41\nMax,35\n",
        "film,year\nAlien,1979\nHeat,1995\nTotal Recall,1990\n",
        "kind,colour\nPartial,red\nTotal,blue\nTotal,red\n",
    ],
)
def test_ordinary_rows_stay_in_silence(read_aloud, text):
    frame, said = read_aloud(text)
    assert (frame.height, said) == (text.count("\n") - 1, "")


@pytest.mark.parametrize("seed", quick(range(6), 3))
@pytest.mark.parametrize("save", [as_csv, lambda rows: as_workbook(s=rows)])
def test_a_category_called_total_among_small_numbers_stays(read_aloud, seed, save):
    random = np.random.default_rng(seed)
    kinds = random.choice(["Total", "Total hip replacement", "Bypass", "Cataract"], 400)
    table = pl.DataFrame({"kind": kinds, "a": random.integers(0, 2, 400), "year": 2024})
    frame, said = read_aloud(save(cells(table[:, : 2 + seed % 2])))
    assert (frame.height, said) == (400, "")


def test_times_that_add_up_alike_for_every_subject_stay(read_aloud):
    rows = [f"S{n},{t},{n + t / 7:.2f}\n" for n in range(9) for t in (15, 30, 45, 90)]
    assert read_aloud("subject,minutes,level\n" + "".join(rows))[0].height == 36


def test_rows_near_the_mean_above_a_total_stay(read_aloud):
    ages = [*np.random.default_rng(0).integers(1, 60, 900), 29, 30, 31]
    rows = [["name", "age"], *(["Ann", age] for age in ages), ["Total", sum(ages)]]
    assert read_aloud(as_csv(rows))[0]["age"].to_list() == ages


@pytest.mark.slow
@pytest.mark.parametrize("size", quick([None, 1], 2))
@pytest.mark.parametrize("kind", ["first", "last", "mean", "subtotals"])
def test_totals_are_found_in_a_long_file(tmp_path, kind, size):
    sales = np.random.default_rng(0).integers(1, 10**6, 30_000).tolist()
    rows = [["North" if n % 3 else "South", n] for n in sales]
    if kind == "subtotals":
        for end in range(30_000, 0, -5_000):
            rows.insert(end, ["Summa", sum(sales[end - 5_000 : end])])
    else:
        value = round(np.mean(sales), 2) if kind == "mean" else sum(sales)
        rows.insert(0 if kind == "first" else len(rows), ["Summa", value])
    (path := tmp_path / "sales.csv").write_bytes(as_csv([["area", "sales"], *rows]))
    chunks = list(read_chunks(path, ReadOptions(), lambda _: False, size))
    assert [float(n) for chunk in chunks for n in chunk.frame["sales"]] == sales


def test_other_statistics_below_a_total_stay_with_a_warning(read_aloud):
    frame, said = read_aloud(ABC + "Total,60,6\nMax,30,3\n")
    assert frame["name"].to_list() == ["x", "y", "z", "Max"]
    assert "Left out row 5: totals." in said and "Kept row 6" in said


@pytest.mark.parametrize(
    "save", [as_parquet, lambda f: f.write_ndjson(), lambda f: f.write_json()], ids=range(3)
)
def test_parquet_and_json_are_taken_as_they_are(read_aloud, save):
    table = pl.DataFrame({"shop": ["A", "B", None, "Total", "Note"], "n": [10, 25, None, 35, None]})
    frame, said = read_aloud(save(table))
    assert frame.equals(table) and not said


@pytest.mark.parametrize(("first", "is_doubted"), [("Total,1391", True), ("Giant,800", False)])
def test_a_first_row_beyond_the_sum_of_the_known_rows_is_doubted(read_aloud, first, is_doubted):
    frame, said = read_aloud(f"shop,n\n{first}\nA,310\nB,..\nC,245\nD,318\nE,272\n")
    assert frame.height == 6
    assert ("Kept row 2, which may be a total" in said) == is_doubted
