// Matrix products in fp32. The BLAS that comes with PyTorch is well below the peak on some makers' CPUs.
#pragma once

#include "kernels/cpu/conv/conv.h"

namespace flashcaps::kernels {

// Element (row, column) is at data[row * row_step + column * column_step].
struct Matrix {
  const float* data;
  int64_t row_step;
  int64_t column_step = 1;

  Matrix transposed() const { return {data, column_step, row_step}; }
};

// result [rows,columns] = left [rows,depth] · right [depth,columns]. No size may be zero.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix left;
  Matrix right;
  float* result;
  int64_t result_step;        // From one row to the next.
  bool add = false;           // To what the result holds.
  bool is_symmetric = false;  // Then multiply() computes the result's lower half, and mirrors it.
};

// One of `right`'s steps must be 1. The result then gets any `bias` [columns], and the activation.
void multiply(const Product& product, const float* bias, Activation activation, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
