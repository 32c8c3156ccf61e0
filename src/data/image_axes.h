// Finds which axis of an array is which. It throws where the shape leaves that open, rather than guess.
#pragma once

#include "data/hints.h"
#include "io/array.h"

namespace flashcaps::data {

struct AxisHints {
  std::optional<int64_t> count;  // Of labels. Without them the array may also be a single image.
  bool count_last = false;       // MATLAB's habit.
  bool planar = false;           // Flattened colour images are plane after plane, as CIFAR's.
  std::string signal_axes;       // Of a format that holds only signals.
};

// Whether the user's axes or the model say that arrays hold signals.
bool names_signals(const ReadOptions& options);

// -> [count,height,width,channels], where signals have a height of one. `name` is for messages.
io::Array as_images(const io::Array& array, const std::string& name, const ReadOptions& options,
                    const AxisHints& hints);

// For a file that holds one image. -> [height,width,channels]
io::Array as_one_image(const io::Array& array, const std::string& name, const ReadOptions& options);

}  // namespace flashcaps::data
