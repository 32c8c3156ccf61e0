// The span of the values that mean something: without marks for "no data" such as -9999, and without hot pixels.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

namespace flashcaps::data {

struct Interval {
  float low;
  float high;
};

struct ValueRange {
  Interval all;
  Interval bulk;  // Without the few values, or the one repeated value, that lie far from the rest.
};

// Each band is judged alone, since bands may differ in their units. values [H,W,C], fp32
Interval bulk_of(const at::Tensor& values);

// For a model that learns from these images. It is their whole span, unless that has outliers.
Interval common_range(std::span<const ValueRange> images);

}  // namespace flashcaps::data
