import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from runlog.render.canvas import Canvas

FAMILY = "👨\u200d👩\u200d👧"


def test_wrapped_text_hangs_under_its_first_line_and_keeps_its_styles():
    canvas = Canvas(14, has_colour=True)
    lines = canvas.wrap([("Note: ", "bold"), ("a [red] word ", ""), ("and more of it", "red")], rest="    ")
    assert canvas.text(lines).splitlines() == [
        "\x1b[1mNote: \x1b[0ma [red]",
        "    word \x1b[31mand \x1b[0m",
        "    \x1b[31mmore of it\x1b[0m",
    ]


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["a", "long/path" * 3, " ", "  ", "損失", "e\u0301", FAMILY]), max_size=30))
def test_wrapping_loses_nothing_and_fits(parts):
    canvas = Canvas(20)
    shown = canvas.text(canvas.wrap([(part, "bold") for part in parts], " ", "    "))
    assert "".join(shown.split()) == "".join(parts).replace(" ", "")
    assert all(cell_len(line) <= 20 for line in shown.splitlines())


def test_a_secret_is_hidden_before_it_is_folded_or_clipped():
    canvas, text = Canvas(20), f"failed with hf_{'Zq9' * 12}"
    assert canvas.text(canvas.paragraph(text)) == "failed with (hidden)\n"
    assert canvas.clip(text, 9, keep_end=True) == "…(hidden)"


@pytest.mark.parametrize(
    ("text", "keep_end", "expected"),
    [(FAMILY * 2, False, FAMILY * 2), (FAMILY * 3, True, f"…{FAMILY * 2}"), ("損失損失", False, "損失…")],
)
def test_clipping_counts_cells_and_keeps_a_joined_emoji_whole(text, keep_end, expected):
    assert Canvas().clip(text, 5, keep_end) == expected
