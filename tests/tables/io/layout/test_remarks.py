import pytest
from saved_tables import as_csv, cells, orders

PEOPLE = "name,job,age,born\n" + "".join(f"P{n},cook,{50 + n},195{n}-01-08\n" for n in range(8))
NUMBERS = "x,y\n" + "".join(f"{n},{n * n}.5\n" for n in range(8))
WORDS = "name,colour,size\n" + "".join(f"{name},red,big\n" for name in "abcdefgh")


@pytest.mark.parametrize(
    "text",
    [
        PEOPLE + "Checked,,,\n,by the office,,\n,,last week,twice\n",
        PEOPLE + "\nProvisional,,,\n",
        PEOPLE + "1 Figures for 2024 are provisional,,,\n",
        PEOPLE + "Source:,the payroll,,\n",
        PEOPLE.replace("P4", "# these four joined later\nP4"),
        NUMBERS + "(8 rows)\n",
        NUMBERS + "Measured by the lab,twice\n",
        NUMBERS + "# the end, really, truly\n",
        WORDS + "\nConfidential\n",
        WORDS + "Source: our own survey,,\n",
    ],
)
def test_notes_are_left_out_aloud(read_aloud, text):
    frame, said = read_aloud(text)
    assert frame.height == 8 and "a note" in said


@pytest.mark.parametrize(
    "text",
    [
        PEOPLE + "Max,,61,\n",
        PEOPLE + "Max,cook,,\n",
        PEOPLE + "Max,pilot,,\n",
        PEOPLE + "P8,,,\n",
        PEOPLE + "Notes,,n/a,\n",
        PEOPLE + "# 8,,61,\n",
        PEOPLE + "\nSource,,,1961-01-08\n",
        PEOPLE.replace("P4", "Ann,,,\nP4") + "Max,,,\n",
        PEOPLE.replace("P", "# ") + "# 8,cook,,\n# 9,cook,60,\n",
        "name,kind,code,a,b,c\nOhio,state,OH,1,2,3\nIowa,state,IA,4,5,6\nCanal Zone,former,,,,\n",
        "code,name\n9E,Endeavor\nAA,American\nAS,Alaska\nUS,\n",
        "role,kind\nAnn,Response\nBob,Request\n// x,\nCy,Other\n",
        WORDS + "# 4,green,\nZed,red,big\n",
        WORDS + "Zed,,\n",
        WORDS + "\nZed,green,tiny\n",
        WORDS + "# 1,green,tiny\n",
        NUMBERS + "n/a,n/a\n",
        "day,x\n3 March 2024,1.5\n4 March 2024,2.5\n15 April 2024,\n",
    ],
)
def test_rows_with_few_cells_are_data(read_aloud, text):
    frame, said = read_aloud(text)
    assert frame.height == len(list(filter(None, text.splitlines()))) - 1
    assert "Left out row" not in said


def test_a_last_word_that_could_be_either_stays_with_a_warning(read_aloud):
    frame, said = read_aloud("name,age\nAnn,30\nBob,41\nChecked,\n")
    assert frame.height == 3 and "Kept row 4, which may be a note" in said


@pytest.mark.parametrize(
    ("table", "header"),
    [
        (PEOPLE, "name,job,age,born"),
        (PEOPLE, "Name,Occupation,Age,Date of birth"),
        (PEOPLE, "person,job,age (years),birthday"),
        (NUMBERS, "x,height"),
        (WORDS, "name,color,size"),
        ("land,2019,2020\n" + "".join(f"L{n},{n},{n}\n" for n in range(8)), "land,2019,2020"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 30])
def test_a_repeated_header_is_not_data(read_aloud, as_if_large, table, header, repeats):
    first, rows = table.split("\n", 1)
    frame, said = read_aloud(f"{first}\n{rows * repeats}{header}\n{rows}")
    assert frame.height == 8 * repeats + 8
    assert said == f"Left out row {8 * repeats + 2}: a repeated header."


def test_ticked_boxes_that_hold_their_headings_are_data(read_aloud):
    frame, said = read_aloud("Oven,Wok,Grill\n" + "Oven,Wok,Grill\nOven,,Grill\n,Wok,Grill\n" * 4)
    assert (frame.height, said) == (12, "")


def test_an_ordinary_table_gives_no_warning(read_aloud):
    assert read_aloud(as_csv([["Orders"], [], *cells(orders()), [], []]))[1] == ""


def test_blank_rows_among_the_data_are_counted(read_aloud):
    assert read_aloud(NUMBERS.replace("\n3,", "\n\n,\n3,") + "\n")[1] == "Left out 2 blank rows."
