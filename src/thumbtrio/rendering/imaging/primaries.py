"""Colour primaries, and the matrices that lead from them to XYZ. Arithmetic only."""

from collections.abc import Sequence

# The x and y of red, green, blue and white, in the order of EXR's attribute.
Chromaticities = tuple[float, ...]
Matrix = list[list[float]]

REC_709, REC_2020, DISPLAY_P3 = 1, 9, 12
D50 = 0.96420, 1.0, 0.82491
_D65, _C = (0.3127, 0.3290), (0.310, 0.316)
_P3 = 0.680, 0.320, 0.265, 0.690, 0.150, 0.060
_SMPTE_C = 0.630, 0.340, 0.310, 0.595, 0.155, 0.070
# By their numbers in ITU-T H.273.
_NUMBERED = {
    REC_709: (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *_D65),
    4: (0.670, 0.330, 0.210, 0.710, 0.140, 0.080, *_C),
    5: (0.640, 0.330, 0.290, 0.600, 0.150, 0.060, *_D65),
    6: (*_SMPTE_C, *_D65),
    7: (*_SMPTE_C, *_D65),
    8: (0.681, 0.319, 0.243, 0.692, 0.145, 0.049, *_C),
    REC_2020: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65),
    10: (1, 0, 0, 1, 0, 0, 1 / 3, 1 / 3),
    11: (*_P3, 0.314, 0.351),
    DISPLAY_P3: (*_P3, *_D65),
    22: (0.630, 0.340, 0.295, 0.605, 0.155, 0.077, *_D65),
}
_REC_709_WEIGHTS = 0.2126, 0.7152, 0.0722
_BRADFORD = [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
# No real primaries come near this, and an ICC profile's numbers cannot go far past it.
_LARGEST_ENTRY = 100


def to_xyz(primaries: int | Chromaticities) -> Matrix:
    """From linear RGB to XYZ, adapted to D50. Unknown or impossible primaries count as sRGB's."""
    if isinstance(primaries, int):
        primaries = _NUMBERED.get(primaries, _NUMBERED[REC_709])
    xs, ys = primaries[::2], primaries[1::2]
    rows = xs, ys, [1 - x - y for x, y in zip(xs, ys, strict=True)]
    try:
        colours, white = [list(row[:3]) for row in rows], [row[3] / ys[3] for row in rows]
        unadapted = _product(colours, _diagonal(_applied(_inverse(colours), white)))
        cones = zip(_applied(_BRADFORD, D50), _applied(_BRADFORD, white), strict=True)
        gains = _diagonal([wanted / given for wanted, given in cones])
    except ZeroDivisionError:
        return to_xyz(REC_709)
    matrix = _product(_product(_inverse(_BRADFORD), gains), _product(_BRADFORD, unadapted))
    is_sane = all(abs(entry) < _LARGEST_ENTRY for row in matrix for entry in row)
    return matrix if is_sane else to_xyz(REC_709)


def to_rec_709(primaries: int | Chromaticities) -> Matrix:
    """From linear RGB to linear sRGB. White stays white."""
    return _product(_inverse(to_xyz(REC_709)), to_xyz(primaries))


def luminance_weights(primaries: int | Chromaticities) -> list[float]:
    """How much of the luminance each of linear red, green and blue gives."""
    return _applied([*map(list, zip(*to_rec_709(primaries), strict=True))], _REC_709_WEIGHTS)


def _applied(matrix: Matrix, vector: Sequence[float]) -> list[float]:
    return [sum(a * b for a, b in zip(row, vector, strict=True)) for row in matrix]


def _product(left: Matrix, right: Matrix) -> Matrix:
    columns = [list(column) for column in zip(*right, strict=True)]
    return [_applied(columns, row) for row in left]


def _diagonal(values: Sequence[float]) -> Matrix:
    return [[value * (row == column) for column in range(3)] for row, value in enumerate(values)]


def _inverse(m: Matrix) -> Matrix:
    adjugate = [
        [m[j - 2][i - 2] * m[j - 1][i - 1] - m[j - 2][i - 1] * m[j - 1][i - 2] for j in range(3)]
        for i in range(3)
    ]
    determinant = _product(m, adjugate)[0][0]
    return [[entry / determinant for entry in row] for row in adjugate]
