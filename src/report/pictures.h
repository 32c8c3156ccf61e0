// Tensors as `data:` URLs of small images.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace flashcaps::report {

// image [channels,height,width] in 0..1
std::string picture(const at::Tensor& image);

// The same up to this side, as JPEG unless it is tiny.
std::string photograph(const at::Tensor& image, int64_t most_side);
// images [count,channels,height,width], side by side.
std::string strip(const at::Tensor& images);

// map [H,W] in 0..1, stretched over the image or behind the signal, from dark blue to yellow. -> [3,height,width]
at::Tensor overlaid(const at::Tensor& image, const at::Tensor& map);
// The same for a map of any values, from its least to its most.
std::string overlay(const at::Tensor& image, const at::Tensor& map);

// shares [rows,columns] in 0..1, a pixel each, in the same colours.
std::string heat_map(const at::Tensor& shares);

std::string base64(std::string_view bytes);
// The colours of a map, from 0 on the left to 1. -> [3,height,width] in 0..1
at::Tensor legend(int64_t width);

}  // namespace flashcaps::report
