#include "kernels/cpu/matrix_product.h"

#include <array>
#include <utility>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matrix_product.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
#include "kernels/cpu/matrix_product-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// kRows rows of the result, for some of its columns. With kPartial those are fewer than a vector.
template <int kRows, int kVectors, bool kPartial>
void multiply_rows(const Product& product, int64_t first_row, int64_t first_column, int64_t last_column) {
  using Columns = Pack<kVectors>;
  const auto [rows, columns, depth, left, right, result, result_step, add, is_symmetric] = product;
  const size_t count = last_column - first_column;
  const auto load = [count](const float* at) FLASHCAPS_INLINE_LAMBDA {
    if constexpr (kPartial) return Columns{hn::LoadN(Floats(), at, count)};
    return Columns::load(at);
  };
  for (int64_t column = first_column; column < last_column; column += Columns::kLanes) {
    float* to = result + first_row * result_step + column;
    Columns sums[kRows];
    FLASHCAPS_UNROLL
    for (int r = 0; r < kRows; ++r) sums[r] = add ? load(to + r * result_step) : Columns::all(0);
    const float* scalars = left.data + first_row * left.row_step;
    const float* factors = right.data + column;
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < depth; ++j) {
      const Columns factor = load(factors);
      FLASHCAPS_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r] = sums[r].plus_product(Columns::all(scalars[r * left.row_step]), factor);
      scalars += left.column_step;
      factors += right.row_step;
    }
    FLASHCAPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kPartial) {
        hn::StoreN(sums[r].parts[0], Floats(), to + r * result_step, count);
      } else {
        sums[r].store(to + r * result_step);
      }
    }
  }
}

// In blocks of rows that are as even as possible, since a block of few rows waits for its own sums.
template <int kVectors, bool kPartial>
HWY_INLINE void multiply_columns(const Product& product, int64_t first_column, int64_t last_column) {
  constexpr int kMostRows = kVectors == 1 ? 10 : kRegisters == 16 ? 6 : 8;
  static constexpr auto kBlocks = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_rows<kIndex + 1, kVectors, kPartial>...};
  }(std::make_integer_sequence<int, kMostRows>());
  for (int64_t row = 0; row < product.rows && first_column < last_column;) {
    const int64_t left = product.rows - row;
    const int64_t count = left >= 2 * kMostRows ? kMostRows : left > kMostRows ? (left + 1) / 2 : left;
    kBlocks[count - 1](product, row, first_column, last_column);
    row += count;
  }
}

// kPanel columns of `right` -> [depth,kPanel]
void pack_panel(const Product& product, int64_t first_column, float* panel) {
  const Matrix& right = product.right;
  const int64_t count = std::min(kPanel, product.columns - first_column);
  const float* from = right.data + first_column * right.column_step;
  if (right.column_step != 1) return transpose(from, right.column_step, count, product.depth, panel, kPanel);
  for (int64_t j = 0; j < product.depth; ++j)
    load_panel({const_cast<float*>(from)}, j * right.row_step, count).store(panel + j * kPanel);
}

}  // namespace

void multiply_small(const Product& product) {
  const int64_t in_pairs = product.columns / kPanel * kPanel;
  const int64_t in_vectors = product.columns / kVectorLanes * kVectorLanes;
  multiply_columns<2, false>(product, 0, in_pairs);
  multiply_columns<1, false>(product, in_pairs, in_vectors);
  multiply_columns<1, true>(product, in_vectors, product.columns);
}

// A job's rows of `left` stay in the L2 cache, and a piece of one panel in L1.
void multiply_packed(const Product& product, const float* bias, Activation activation, ParallelFor parallel_for) {
  const int64_t job_rows = std::clamp<int64_t>(round_up(ceil_div(product.rows, 8), 6), 24, 96);
  constexpr int64_t kJobPanels = 256 / kPanel;
  constexpr int64_t kMostDepth = 6144 / kPanel;
  const int64_t panels = ceil_div(product.columns, kPanel);
  const Scratch packed(panels * product.depth * kPanel);
  parallel_for(panels, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t panel = begin; panel < end; ++panel)
      pack_panel(product, panel * kPanel, packed.get() + panel * product.depth * kPanel);
  });
  const int64_t jobs_across = ceil_div(panels, kJobPanels);
  const int64_t piece = ceil_div(product.depth, ceil_div(product.depth, kMostDepth));
  const int64_t jobs_down = ceil_div(product.rows, job_rows);
  parallel_for(jobs_down * jobs_across, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t job = begin; job < end; ++job) {
      // From the last rows, which in a symmetric result are the longest.
      const int64_t first_row = (jobs_down - 1 - job / jobs_across) * job_rows;
      const int64_t rows = std::min(job_rows, product.rows - first_row);
      const int64_t first_column = job % jobs_across * kJobPanels * kPanel;
      const int64_t last_column =
          std::min(first_column + kJobPanels * kPanel, product.is_symmetric ? first_row + rows : product.columns);
      for (int64_t first = 0; first < product.depth; first += piece) {
        Matrix left = product.left;
        left.data += first_row * left.row_step + first * left.column_step;
        for (int64_t column = first_column; column < last_column; column += kPanel) {
          const int64_t count = std::min(kPanel, last_column - column);
          const Values result{product.result + first_row * product.result_step + column};
          multiply_small({rows,
                          count,
                          std::min(piece, product.depth - first),
                          left,
                          {packed.get() + column * product.depth + first * kPanel, kPanel},
                          static_cast<float*>(result.data),
                          product.result_step,
                          product.add || first > 0});
          if (first + piece < product.depth || (bias == nullptr && activation == Activation::kNone)) continue;
          const Panel biases = load_bias(bias, column, count);
          for (int64_t at = 0; at < rows * product.result_step; at += product.result_step)
            store_panel(activate_any(load_panel(result, at, count) + biases, activation), result, at, count);
        }
      }
    }
  });
  for (int64_t first = 0; product.is_symmetric && first < product.rows; first += kVectorLanes) {
    const int64_t step = product.result_step;
    const int64_t count = std::min(kVectorLanes, product.rows - first);
    float* row = product.result + first * step;
    transpose(row, step, count, first, product.result + first, step);
    for (int64_t j = 0; j < count * count; ++j) {
      if (j / count < j % count) row[j / count * step + first + j % count] = row[j % count * step + first + j / count];
    }
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(multiply_packed);

void multiply(const Product& product, const float* bias, Activation activation, ParallelFor parallel_for) {
  HWY_DYNAMIC_DISPATCH(multiply_packed)(product, bias, activation, parallel_for);
}

}  // namespace flashcaps::kernels
#endif
