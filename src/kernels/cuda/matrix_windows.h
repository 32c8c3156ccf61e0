// Windows over a map of matrix capsules. There are M windows of N children, and K parents.
#pragma once

#include "kernels/cuda/block.h"
#include "kernels/vote_shape.h"

namespace flashcaps::kernels::cuda {

struct Matrix {
  Quad rows[4];

  FLASHCAPS_DEVICE float& operator[](int cell) { return rows[cell / 4].at[cell % 4]; }
  FLASHCAPS_DEVICE float operator[](int cell) const { return rows[cell / 4].at[cell % 4]; }
};

// A parent's Gaussian, its moments, or the gradient of either, as vote_shape.h describes them.
struct ParentRows {
  Matrix first;
  Matrix second;
  float last;
  float padding[3];  // Zeros, up to whole quads.
};
inline constexpr int64_t kParentFloats = sizeof(ParentRows) / sizeof(float);

struct MatrixWindows {
  int64_t count;
  int children;
  int parents;
  int height;  // Of the map.
  int width;
  int types;
  int rows;  // Of windows.
  int columns;
  int kernel_height;
  int kernel_width;
  int stride;

  // A child lies in the map at its window's start plus its own offset.
  FLASHCAPS_DEVICE int64_t start_of(int window) const {
    const int column = take_axis(window, columns);
    const int row = take_axis(window, rows);
    return ((int64_t{window} * height + row * stride) * width + column * stride) * types;
  }
  FLASHCAPS_DEVICE int offset_of(int child) const {
    return child + child / (kernel_width * types) * (width - kernel_width) * types;
  }
};

// Sums the gradients that a capsule has as a child of each window that covers it. A thread takes a row of its pose.
struct FoldWindows {
  using Shared = NoSharedMemory;
  static constexpr int kBlocksTogether = 4;

  MatrixWindows windows;
  int64_t capsules;
  const Quad* of_poses;         // [M,N,4]
  const float* of_activations;  // [M,N]
  Quad* grad_pose;              // [capsules,4]
  float* grad_activation;       // [capsules]

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return tiles_of(4 * capsules, kMostThreads); }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    block.each([&](int thread) {
      const int64_t capsule = (int64_t{block.index} * kMostThreads + thread) / 4;
      if (capsule >= capsules) return;
      auto image = static_cast<int>(capsule / windows.types);
      const int x = take_axis(image, windows.width);
      const int y = take_axis(image, windows.height);
      const auto first_window = [&](int at, int side) { return at < side ? 0 : (at - side) / windows.stride + 1; };
      Quad pose{};
      float activation = 0;
      for (int row = first_window(y, windows.kernel_height); row < windows.rows && row * windows.stride <= y; ++row) {
        for (int column = first_window(x, windows.kernel_width);
             column < windows.columns && column * windows.stride <= x; ++column) {
          const int64_t window = (int64_t{image} * windows.rows + row) * windows.columns + column;
          const int pixel = (y - row * windows.stride) * windows.kernel_width + x - column * windows.stride;
          const int64_t child = window * windows.children + pixel * windows.types + capsule % windows.types;
          pose.add(1, Quad(of_poses[4 * child + thread % 4]));
          activation += of_activations[child];
        }
      }
      grad_pose[4 * capsule + thread % 4] = pose;
      if (thread % 4 == 0) grad_activation[capsule] = activation;
    });
  }
};

}  // namespace flashcaps::kernels::cuda
