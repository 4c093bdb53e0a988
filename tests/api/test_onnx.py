import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resizecli import ResizeError, imresize, onnx_resize
from tests.support import noise


def test_the_node_tests():
    onnx = pytest.importorskip("onnx")
    from onnx.backend.test.case import node
    from onnx.backend.test.case.node import resize  # noqa: F401 (importing makes the cases)

    cases = [case for case in node._NodeTestCases if case.name.startswith("test_resize")]
    assert len(cases) >= 39
    for case in cases:
        (operator,), ((inputs, (expected,)),) = case.model.graph.node, case.data_sets
        values = iter(inputs)
        arguments = [next(values) if name else None for name in operator.input]
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in operator.attribute}
        result = onnx_resize(*arguments, **attributes)
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-5, err_msg=case.name, strict=True)


def test_a_position_a_rounding_error_above_a_sample():
    assert onnx_resize(np.arange(7.0), sizes=[17], mode="linear")[8] == pytest.approx(3)


def test_one_output_under_pytorch_half_pixel():
    ramp = np.arange(10.0)
    assert onnx_resize(ramp, sizes=[1], mode="linear", coordinate_transformation_mode="pytorch_half_pixel") == 0
    assert onnx_resize(ramp, sizes=[1], mode="linear") == 4.5


def test_integers_round_once_and_half_to_even():
    assert onnx_resize(np.uint8([0, 1, 1, 2, 2, 3]), scales=[0.5], mode="linear").tolist() == [0, 2, 2]


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.tuples(st.floats(0.2, 3), st.floats(0.2, 3)),
    st.booleans(),
    st.booleans(),
)
def test_match_onnx_is_the_operator(mode, scales, antialias, aligned):
    array, antialias = noise((11, 14), "f8"), antialias and mode != "nearest"
    transformation = "align_corners" if aligned else "half_pixel"
    expected = onnx_resize(
        array, scales=scales, mode=mode, antialias=antialias, coordinate_transformation_mode=transformation
    )
    result = imresize(array, scales, kernel=mode, antialias=antialias, align_corners=aligned, match="onnx")
    np.testing.assert_allclose(result, expected, atol=1e-9)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"scales": [1, 2], "sizes": [2, 2]},
        {"scales": [2]},
        {"scales": [0, 1]},
        {"sizes": [2.5, 2]},
        {"sizes": [2, 2], "mode": "area"},
        {"sizes": [2, 2], "colour": 1},
        {"sizes": [2, 2], "coordinate_transformation_mode": "tf_crop_and_resize"},
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(ResizeError):
        onnx_resize(np.ones((3, 3)), **arguments)
