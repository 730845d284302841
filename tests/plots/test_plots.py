import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import densekit as dk
from densekit.errors import InputError

AWKWARD = r"cost in $ \oops_ $"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def found():
    return dk.approximate(np.sin, (0, 6), 1e-2)


def test_the_error_panel_shows_the_network_minus_the_function(found):
    figure = dk.plots.approximation(np.sin, found, title=AWKWARD)
    figure.canvas.draw()
    x, errors = figure.axes[-1].lines[0].get_data()
    np.testing.assert_allclose(errors, found.network(x) - np.sin(x), atol=1e-14)
    assert len(figure.axes[1].lines[-1].get_xdata()) == found.width
    assert figure.axes[-1].patches[0].get_height() == 2e-2


def test_there_is_a_ramp_for_each_unit_and_they_sum_to_the_network():
    figure = dk.plots.ramps(dk.interpolate([0, 1, 3, 4], [5, 7, 4, 4]))
    x, ramps = (
        figure.axes[0].lines[0].get_xdata(),
        [each.get_ydata() for each in figure.axes[0].lines],
    )
    assert [ramp[-1] for ramp in ramps] == [2 * 4, -3.5 * 3, 1.5 * 1, 0]
    assert figure.legends[0].get_texts()[1].get_text() == "−3.5 · relu(1·x − 1)"
    np.testing.assert_allclose(
        figure.axes[1].collections[0].get_offsets(), [(0, 5), (1, 7), (3, 4), (4, 4)]
    )
    np.testing.assert_allclose(5 + sum(ramps), np.interp(x, [0, 1, 3, 4], [5, 7, 4, 4]))


def test_units_that_bend_inside_outside_or_nowhere_are_one_ramp_each():
    hidden = dk.Dense.from_weights([[1, -1, 1, 0]], [0, 1, 9, 1], "relu")
    network = dk.MLP.from_layers([hidden, dk.Dense.from_weights(np.ones((4, 1)))])
    left = dk.plots.ramps(network, (-2, 2)).axes[0]
    assert len(left.lines) == 4 and left.get_title().startswith("4 hidden units")
    assert left.collections[0].get_offsets()[:, 0].tolist() == [0, 1]


def test_a_smooth_networks_units_sum_to_it():
    network = dk.MLP([1, 5, 2], "tanh", dtype="float64", random_state=0)
    lines = dk.plots.ramps(network, (-2, 2), output=1).axes[0].lines
    total = sum(line.get_ydata() for line in lines)
    np.testing.assert_allclose(total, network(lines[0].get_xdata())[:, 1], atol=1e-12)


def test_error_falls_with_width_down_to_the_result(found):
    figure = dk.plots.error_by_width(found, labels=[AWKWARD])
    figure.canvas.draw()
    widths, errors = figure.axes[0].lines[0].get_data()
    assert len(widths) > 2 and (np.diff(widths) > 0).all() and (np.diff(errors) < 0).all()
    assert (widths[-1], errors[-1]) == (found.width, found.max_error)


def legend_of(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_every_line_has_its_own_label_and_a_tolerance_is_named_only_if_drawn(found):
    widest = [dk.approximate(np.sin, (0, 6), max_width=width) for width in (4, 16, 16)]
    figure = dk.plots.error_by_width(*widest)
    assert len(set(legend_of(figure))) == 3 and "tolerance" not in figure.axes[0].get_ylabel()
    assert "tolerance" in dk.plots.error_by_width(found).axes[0].get_ylabel()


def test_networks_are_measured_against_their_function():
    grids = [np.linspace(0, 1, size) for size in (9, 3, 5)]
    networks = [dk.interpolate(x, x**2) for x in grids]
    figure = dk.plots.error_by_width(
        *networks, dk.MLP([1, 4, 1], "tanh"), f=np.square, domain=(0, 1)
    )
    assert legend_of(figure) == ["relu, 1 hidden layer", "tanh, 1 hidden layer"]
    widths, errors = figure.axes[0].lines[0].get_data()
    np.testing.assert_allclose(errors, 1 / (np.array([3, 5, 9]) - 1) ** 2 / 4)  # A chord's h² / 4.
    assert list(widths) == [3, 5, 9]
    zero = dk.Dense.from_weights(np.zeros((2, 1)))
    figure = dk.plots.error_by_width([zero], [zero], f=lambda X: X[:, 1], domain=[(0, 1), (0, 3)])
    assert [line.get_ydata()[0] for line in figure.axes[0].lines] == pytest.approx([3, 3], rel=1e-3)


def test_the_map_puts_the_first_chosen_input_across_and_holds_the_others():
    network = dk.Dense.from_weights(np.zeros((3, 1)))
    figure = dk.plots.error_map(
        lambda X: X[:, 2] * X[:, 1],
        network,
        [(0, 1), (2, 4), (0, 1)],
        inputs=(2, 0),
        names=[AWKWARD] * 3,
    )
    figure.canvas.draw()
    errors = figure.axes[2].collections[0].get_array()
    np.testing.assert_allclose(errors, np.tile(-3 * np.linspace(0, 1, 201), (201, 1)), atol=1e-12)


def test_the_diagram_shows_signs_hides_zeros_and_shortens_wide_layers():
    layers = [dk.Dense.from_weights([[1, 0, -2]]), dk.Dense(3, 500, "relu")]
    ax = dk.plots.diagram(dk.MLP.from_layers(layers)).axes[0]
    positive, zero, negative = ax.collections[0].get_colors()
    assert positive[2] > positive[0] and zero[3] == 0 and negative[0] > negative[2]
    assert len(ax.collections[1].get_segments()) == 3 * 16
    assert ax.get_xticklabels()[-1].get_text() == "500 units\nrelu"


def test_a_small_diagram_shows_each_number_in_its_place_and_works_one_unit_out():
    layer = dk.Dense.from_weights([[3, 0], [-2, 0.25]], [-0.5, 1e-9], "relu")
    ax = dk.plots.diagram(layer).axes[0]
    places = {text.get_text(): text.get_position() for text in ax.texts}
    assert places.keys() == {"x₁", "x₂", "3", "−2", "0.25", "−0.5", "+1e−09"}
    assert (places["x₁"], places["−0.5"]) == ((0, 0.5), (1, 0.5))
    across, height = places["−2"]
    assert height == pytest.approx(across - 0.5)  # On the line from x₂ to the top unit.
    assert ax.get_legend().get_title().get_text().endswith("relu(3·x₁ − 2·x₂ − 0.5)")


@pytest.mark.parametrize("sizes", [[2, 3, 1], [4, 5, 3], [4, 4, 4], [1, 8, 1], [2, 8, 2]])
def test_a_diagrams_numbers_do_not_cover_one_another(sizes):
    figure = dk.plots.diagram(dk.MLP(sizes, random_state=0))
    figure.canvas.draw()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == sizes[0] + dk.MLP(sizes).n_parameters
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_the_diagram_draws_even_the_smallest_weight_clearly():
    lines = dk.plots.diagram(dk.Dense.from_weights([[1e-9, 5]])).axes[0].collections[0]
    assert lines.get_colors()[0, 3] > 0.5 and lines.get_linewidths()[0] > 0.5
    assert lines.get_linewidths()[1] > 3 * lines.get_linewidths()[0]


def test_loss_curves_are_drawn_on_the_axes_given():
    network, ax = dk.MLP([1, 1]), pyplot.subplots()[1]
    network.loss_curve_, network.validation_loss_curve_ = [3, 0.1], [4, 2]
    assert dk.plots.loss_curves(network, ax=ax) is ax.figure
    assert [list(line.get_ydata()) for line in ax.lines[:2]] == [[3, 0.1], [4, 2]]
    assert ax.lines[2].get_xdata() == [2, 2] and legend_of(ax.figure)[2] == "best epoch: 2"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("link", ["exp", "logistic"])
def test_a_drop_in_is_drawn_with_its_output_activation(link):
    x, options = np.linspace(0, 2, 50)[:, None], {"hidden_layer_sizes": [4], "max_iter": 20}
    if link == "exp":
        model = dk.MLPRegressor(loss="poisson", **options).fit(x, np.exp(x[:, 0]))
    else:
        model = dk.MLPClassifier(**options).fit(x, x[:, 0] > 1)

    def f(t):
        t = np.reshape(t, (-1, 1))
        return model.predict(t) if link == "exp" else model.predict_proba(t)[:, 1]

    assert abs(dk.plots.approximation(f, model, (0, 2)).axes[-1].lines[0].get_ydata()).max() < 1e-9
    assert dk.plots.diagram(model).axes[0].get_xticklabels()[-1].get_text() == f"1 unit\n{link}"
    assert dk.plots.ramps(model, (0, 2)).axes[1].get_title().startswith("Before the last")


def test_no_panel_is_drawn_for_points_if_there_are_none():
    figure = dk.plots.approximation(np.sin, dk.MLP([1, 4, 1], "tanh"), (0, 1))
    assert [ax.get_title()[:5] for ax in figure.axes] == ["Funct", "Netwo", "Error"]


def test_the_written_formulas_add_up_to_the_network_far_from_zero():
    x = np.linspace(1950.37, 2020.11, 8)
    figure = dk.plots.ramps(dk.interpolate(x, 1e5 + 800 * np.sin(x / 6)))
    terms = [text.get_text() for text in figure.legends[0].get_texts()]
    formula = " + ".join([*terms, figure.axes[1].get_title().split()[-1]])
    names = {"x": x, "relu": lambda z: z.clip(0)}
    total = eval(formula.translate(str.maketrans("−·", "-*", ",")), names)
    np.testing.assert_allclose(total, 1e5 + 800 * np.sin(x / 6), atol=16)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: dk.plots.approximation(np.sin, dk.MLP([1, 1])), "no domain"),
        (lambda: dk.plots.ramps(dk.MLP([2, 3, 1]), [(0, 1)] * 2), "one input"),
        (lambda: dk.plots.error_map(np.sin, dk.MLP([1, 1]), (0, 1)), "two different inputs"),
        (lambda: dk.plots.diagram("network"), "no single network"),
        (lambda: dk.plots.loss_curves(dk.MLP([1, 1])), "no loss curve"),
        (lambda: dk.plots.error_by_width(), "one or more"),
        (lambda: dk.plots.error_by_width(dk.MLP([1, 1])), "pass their function"),
    ],
)
def test_the_wrong_kind_of_model_is_explained(draw, words):
    with pytest.raises(InputError, match=words):
        draw()


@pytest.mark.slow
def test_the_classic_example_draws_its_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "picture.png")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/classic_picture.py"))
    assert "24 best knots: largest error 0.011" in capsys.readouterr().out
    assert (tmp_path / "picture.png").stat().st_size > 10_000
