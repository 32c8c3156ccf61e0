// Signals as pictures, with time from left to right and a strip for each of the first channels.
#pragma once

#include <ATen/core/Tensor.h>

#include "base/values.h"

namespace flashcaps::data {

inline constexpr ImageSize kPlotSize{96, 288};

// signal [channels,1,length] -> [height,width], 1 on its lines and otherwise 0
at::Tensor lines_of(const at::Tensor& signal);

// images [...,channels,height,width] as they are, or signals as dark lines on a light ground.
at::Tensor as_shown(const at::Tensor& images);

}  // namespace flashcaps::data
