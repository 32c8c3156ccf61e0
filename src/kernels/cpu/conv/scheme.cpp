// Convolution is the transpose of multiplying two polynomials, which takes one multiplication at each of `tile` points.
// Real points give Winograd's algorithms: cheapest, but their rounding error grows tenfold with every two more.
// Roots of unity give the Fourier transform: exact to rounding, but three multiplications for a conjugate pair.
// So small tiles take real points, and larger ones add roots of unity.
#include "kernels/cpu/conv/scheme.h"

#include <cmath>
#include <complex>
#include <numbers>

namespace flashcaps::kernels {
namespace {

using Complex = std::complex<double>;
constexpr double kThirdOfTurn = 2 * std::numbers::pi / 3;

// Besides infinity. A complex point stands for its conjugate too.
std::vector<Complex> finite_points(int64_t tile) {
  if (tile == 6) return {0, kOuterPoint, -kOuterPoint, 1 / kOuterPoint, -1 / kOuterPoint};
  const double outer = tile == 8 ? 1.85 : tile == 10 ? 1.7 : 1.6;
  std::vector<Complex> points{0, 1, -1, outer, -outer, 1 / outer, -1 / outer};
  if (tile == 10) points.emplace_back(0, 1);
  if (tile == 12) points.insert(points.end(), {std::polar(1.0, kThirdOfTurn / 2), std::polar(1.0, kThirdOfTurn)});
  return points;
}

std::vector<Complex> powers(Complex point, int64_t count) {
  std::vector<Complex> values{1};
  while (std::ssize(values) < count) values.push_back(values.back() * point);
  return values;
}

// The coefficients, lowest first, of the polynomial that is zero at all points but `spared`, and one there.
// Sparing none gives the monic polynomial that is zero at all, which belongs to infinity.
std::vector<Complex> basis_polynomial(const std::vector<Complex>& points, int64_t tile, const Complex* spared) {
  std::vector<Complex> coefficients(tile);
  coefficients[0] = 1;
  const auto add_root = [&](Complex root) {
    if (spared != nullptr && root == *spared) return;
    const Complex scale = spared != nullptr ? *spared - root : 1;
    for (int64_t j = tile - 1; j >= 0; --j) {
      coefficients[j] = ((j > 0 ? coefficients[j - 1] : 0) - root * coefficients[j]) / scale;
    }
  };
  for (const Complex point : points) {
    add_root(point);
    if (point.imag() != 0) add_root(std::conj(point));
  }
  return coefficients;
}

void add_row(SmallMatrix& matrix, const std::vector<Complex>& row, Complex factor = 1) {
  ++matrix.rows;
  matrix.columns = std::ssize(row);
  for (const Complex value : row) matrix.values.push_back(static_cast<float>((factor * value).real()));
}

std::vector<Complex> leading_coefficient(int64_t count) {
  std::vector<Complex> row(count - 1);
  row.emplace_back(1);
  return row;
}

int64_t multiplications(Complex point) { return point.imag() == 0 ? 1 : 3; }

}  // namespace

SmallMatrix SmallMatrix::transposed() const {
  SmallMatrix result{columns, rows, {}, is_compiled};
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) result.values.push_back(values[row * columns + column]);
  }
  return result;
}

Scheme make_scheme(int64_t tile, int64_t taps) {
  const int64_t outputs = tile - taps + 1;
  const std::vector<Complex> points = finite_points(tile);
  Scheme scheme;
  for (const Complex& point : points) {
    // A conjugate pair adds 2 Re(abc), which is 8/3 Σ Re(ωa) Re(ωb) Re(ωc) over the three cube roots of unity ω.
    const double scale = point.imag() == 0 ? 1 : 8.0 / 3;
    for (int64_t turn = 0; turn < multiplications(point); ++turn) {
      const Complex omega = std::polar(1.0, kThirdOfTurn * static_cast<double>(turn));
      add_row(scheme.input, basis_polynomial(points, tile, &point), scale * omega);
      add_row(scheme.weight, powers(point, taps), omega);
      add_row(scheme.output, powers(point, outputs), omega);
    }
  }
  add_row(scheme.input, basis_polynomial(points, tile, nullptr));
  add_row(scheme.weight, leading_coefficient(taps));
  add_row(scheme.output, leading_coefficient(outputs));
  scheme.input.is_compiled = scheme.weight.is_compiled = scheme.output.is_compiled = tile == 6 && taps == 3;
  return scheme;
}

int64_t scheme_planes(int64_t tile) {
  int64_t rows = 1;
  for (const Complex point : finite_points(tile)) rows += multiplications(point);
  return rows * rows;
}

}  // namespace flashcaps::kernels
