"""Whatever a user calls a row or a class is drawn as that text."""

from itertools import combinations

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.backends.backend_agg import RendererAgg
from PIL import Image

from repro.drawing import fonts
from repro.drawing.images import WHITE, with_legend_below
from repro.drawing.plots import legend, plot

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def installed(monkeypatch, caplog):
    """The machine's fonts: none, until a test adds some."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    fonts.font_for.cache_clear()
    fonts._installed.cache_clear()
    yield paths
    assert not caplog.get_records("call")  # matplotlib logs some of its warnings
    fonts.font_for.cache_clear()
    fonts._installed.cache_clear()


def write_font(path, characters):
    """Each glyph is a triangle of its own height."""
    glyphs = {}
    for index, name in enumerate([".notdef", *(f"uni{ord(char):X}" for char in characters)]):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        pen.lineTo((400, 200 + 200 * index))
        pen.lineTo((800, 0))
        pen.closePath()
        glyphs[name] = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder([*glyphs])
    font.setupCharacterMap({ord(char): f"uni{ord(char):X}" for char in characters})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


def draw(name, path):
    with plot(path, f"Gain over {name} alone") as axes:
        legend(axes, {name: axes.plot([0, 1])[0]})
        axes.set_yticks([0], [name])
        axes.set_xlabel(name)


@pytest.fixture
def texts_drawn(monkeypatch, tmp_path):
    """For a name, what reaches the renderer as plain text."""
    drawn, draw_text = [], RendererAgg.draw_text

    def spy(renderer, gc, x, y, text, font, angle, ismath=False, mtext=None):
        drawn.extend([] if ismath else [text])
        draw_text(renderer, gc, x, y, text, font, angle, ismath, mtext)

    def of(name):
        draw(name, tmp_path / "plot.pdf")
        draw(name, tmp_path / "plot.png")
        return drawn

    monkeypatch.setattr(RendererAgg, "draw_text", spy)
    return of


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in (r"v8$_\textrm{n}$", "$x$", r"\$5 $", "_mine", "β é Ж")),
        ("改进 v2", "<U+6539 U+8FDB> v2"),
        ("a\tb", "a<U+0009>b"),
    ],
)
def test_a_name_is_text_in_a_caption_a_legend_and_on_an_axis(name, shown, texts_drawn, tmp_path):
    drawn = texts_drawn(name)
    assert Image.open(tmp_path / "plot.png").text["Title"] == f"Gain over {name} alone"
    assert not any("Gain over" in text for text in drawn)
    assert drawn.count(shown) == 3


def test_an_installed_font_is_used_for_what_it_has(installed, texts_drawn, tmp_path):
    (tmp_path / "broken.ttf").write_text("no font")
    installed += [str(tmp_path / "broken.ttf"), write_font(tmp_path / "font.ttf", "改进")]
    assert texts_drawn("改进车 v2").count("改进<U+8F66> v2") == 3


def test_long_names_leave_room_for_the_data(texts_drawn):
    name = "改进的小目标检测网络加注意力"
    assert texts_drawn(name).count(fonts.legible(name)) == 3


@pytest.mark.parametrize("with_font", [False, True])
def test_names_on_an_image_are_distinct_even_if_long(with_font, installed, tmp_path):
    if with_font:
        installed.append(write_font(tmp_path / "font.ttf", "车人"))
    names = ["车", "人", "??", "车" * 30 + "人", "车" * 31]
    blank = np.zeros((1, 200, 3), np.uint8)
    strips = [with_legend_below(blank, {name: WHITE}) for name in names]
    assert not any(np.array_equal(*pair) for pair in combinations(strips, 2))
    inked_columns = strips[0].any(axis=(0, 2)).sum()
    assert (inked_columns <= 16) == with_font
