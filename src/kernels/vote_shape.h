#pragma once

#include <cstdint>

namespace flashcaps::kernels {

inline constexpr int64_t kPose = 16;  // A 4×4 matrix, row by row.

// A parent is described by 33 rows: kPose of a first kind, kPose of a second, and one more. As a Gaussian, they are its
// centre, its sharpness and its bias; as moments, the first, the second and the mass.
inline constexpr int64_t kSecondRows = kPose;
inline constexpr int64_t kLastRow = 2 * kPose;
inline constexpr int64_t kParentRows = 2 * kPose + 1;

// These keep a parent without mass, or whose votes all agree, finite.
inline constexpr double kLeastMass = 1e-9;
inline constexpr double kVarianceFloor = 1e-4;

// Windows over maps of matrix capsules. A window's children are ordered by row, column and type.
struct VoteShape {
  int64_t images;
  int64_t height;
  int64_t width;
  int64_t types;
  int64_t kernel_height;
  int64_t kernel_width;
  int64_t stride;
  int64_t parents;
  bool even;  // Every child shares itself equally between the parents.

  int64_t rows() const { return (height - kernel_height) / stride + 1; }
  int64_t columns() const { return (width - kernel_width) / stride + 1; }
  int64_t windows() const { return images * rows() * columns(); }
  int64_t children() const { return kernel_height * kernel_width * types; }
};

}  // namespace flashcaps::kernels
