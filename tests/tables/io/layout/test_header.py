import pytest
from saved_tables import quick

from densekit.errors import InputError

TOWNS = "".join(f"WA,Town{letter},{n}0,{n}.5\n" for n, letter in enumerate("abcde", 1))
NUMBERS = "".join(f"{n}0,{n}.5\n" for n in range(1, 6))
MARKS = ["**,**", "(D),(D)", "(D),(S)", "x,x", ":,:", "m,m", "[c],[x]", "suppressed,withheld"]


@pytest.mark.parametrize("marks", quick([*MARKS, "too few,too few", "**,"], 2))
@pytest.mark.parametrize(
    ("above", "rows"),
    [
        ("state,town,jobs,rate\nOH,Alton,", TOWNS),
        (",town,jobs,rate\nOH,Alton,", TOWNS),
        ("Jobs by town\n\nstate,town,jobs,jobs\nOH,Alton,", TOWNS),
        ("jobs,rate\n", NUMBERS),
    ],
    ids=["labels", "index", "title", "numbers"],
)
def test_a_first_row_of_withheld_values_is_data(read, above, rows, marks):
    frame = read(f"{above}{marks}\n{rows}", categorical=[-2, -1])
    assert frame.height == 6 and frame.columns[-2] == "jobs"


@pytest.mark.parametrize(
    "text",
    [
        "state,town,jobs,rate\n,,persons,percent\n" + TOWNS,
        "state,town,jobs,rate\n-,-,-,%\n" + TOWNS,
        "state,town,mass,speed\ncode,name,kg,m/s\n" + TOWNS,
        "time,height\n[s],[m]\n" + NUMBERS,
        "time,height\ns,m\n" + NUMBERS,
        "time,height\n(s),(m)\n" + NUMBERS,
        "state,town,prices,change\n,,2015=100,in (%)\n" + TOWNS,
        "state,town,jobs,rate\ncode,name,tuhat,prosenttia\n" + TOWNS,
        "state,town,size,age\nUS,Unit,m,years\n" + TOWNS,
        "state,town,jobs,rate\n,,-,-\n" + TOWNS,
        "time,height\nseconds,metres\n" + NUMBERS,
    ],
)
def test_a_row_of_units_is_left_out_aloud(read_aloud, text):
    frame, said = read_aloud(text)
    assert frame.height == 5 and frame.dtypes[-1].is_float()
    assert said == "Left out row 2: it holds units."


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        (
            "Who,Cook?,Own?,,,,,,Gender\n,Response,Oven,Wok,Grill,Pan,Pot,Hob,Response",
            "{},Yes,Oven,Wok,Grill,Pan,Pot,Hob,Female",
            ["Who", "Cook?", "Own? Oven", "Own? Wok"],
        ),
        (
            "Who,Cook?,Own?,,Age\n,Response,Oven,Wok,Open-Ended Response",
            "{},Yes,Oven,,4{}",
            ["Who", "Cook?", "Own? Oven", "Own? Wok", "Age"],
        ),
        ("Who,Cook?,Gender\n,Response,Response", "{},Yes,Male", ["Who", "Cook?", "Gender"]),
        ("Name,Cook?,Gender\n,Response,Response", "N{}x,Yes,Male", ["Name", "Cook?", "Gender"]),
        ("Who,Town,Rate us,\n,,Food,Service", "{},York,good,poor", ["Who", "Town", "Food"]),
        ("shop,North,,South,\n,in,out,in,out", "S{},1,2,3,4", ["shop", "North in", "North out"]),
    ],
)
def test_a_header_of_two_rows_keeps_both(read_aloud, header, row, names):
    frame, said = read_aloud("\n".join([header, *(row.format(n, n) for n in range(8))]))
    assert (frame.columns[: len(names)], frame.height, said) == (names, 8, "")


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("5.5,,\n1.5,2,3\n4.5,5,6\n7.5,8,9\n", 4),
        ("id,0.9,0.5\n1,2,3\n2,5,6\n3,8,9\n", 3),
        ("a,b,size\nred,red,tiny\nred,blue,5\nblue,blue,6\nred,red,7\n", 4),
        ("# 1,2.5,3\n# 2,5.5,6\n# 3,8.5,9\n", 3),
        ("unit,area\n# 1,40\nB,55\nC,61\n", 3),
        ("item,price\nRatio:,40\nB,55\nC,61\n", 3),
        ("name,,size\nAnn,red,big\nBob,red,big\nCy,blue,small\n", 3),
    ],
)
def test_no_row_of_data_is_taken_for_a_title_or_the_header(read, text, n_rows):
    assert read(text, categorical=-1).height == n_rows


def test_several_rows_of_labels_are_left_out(read_aloud):
    frame, said = read_aloud("time,height\nseconds,metres\n,Avg\nmeasured,measured\n" + NUMBERS)
    assert frame.rows() == [(10 * n, n + 0.5) for n in range(1, 6)]
    assert all(f"row {n}:" in said for n in (2, 3, 4))


@pytest.mark.parametrize("mark", [":", "**", "…", "/"])
def test_punctuation_alone_among_numbers_is_a_missing_value(read, mark):
    frame = read(f"state,town,jobs,rate\n{TOWNS}OH,{mark},{mark},1.5\n")
    assert frame.row(-1) == ("OH", mark, None, 1.5)


def test_a_mark_among_numbers_is_named(read):
    with pytest.raises(InputError, match=r'row 2, column "jobs": "too few"'):
        read("state,town,jobs,rate\nOH,Alton,too few,too few\n" + TOWNS)


@pytest.mark.parametrize("row", ["(1),(2),(3),(4)", "1,2,3,4", ",,[1],[2]"])
def test_a_row_of_column_numbers_is_left_out(read_aloud, row):
    frame, said = read_aloud(f"state,town,jobs,rate\n{row}\n{TOWNS}")
    assert frame["jobs"].to_list() == [10, 20, 30, 40, 50]
    assert said == "Left out row 2: it holds column numbers."


def test_a_first_row_of_numbers_may_count(read):
    assert read("a,b,c\n1,2,3\n7,5,9\n4,4,8\n").row(0) == (1, 2, 3)


@pytest.mark.parametrize("top", [",Men,,Women,\nregion", "region,Men,,Women,\n"])
def test_years_below_group_headings_are_headings(read, top):
    rows = "".join(f"{name},{7 * n},5{n},{n}1,3\n" for n, name in enumerate(["Ayr", "Ely", "Rye"]))
    frame = read(f"{top},2019,2020,2019,2020\n{rows}")
    assert frame.columns == ["region", "Men 2019", "Men 2020", "Women 2019", "Women 2020"]
    assert frame.height == 3


def test_a_second_header_in_another_order_is_refused(read):
    with pytest.raises(InputError, match='row 7, column "jobs": a second header has "Rate"'):
        read(f"state,town,jobs,rate\n{TOWNS}state,town,Rate,jobs\n{TOWNS}")
